// Command runtime is the smallest Fission environment. A function's code is a text, and its
// answer is that text, the key "greeting" of its ConfigMap, and the name of its Pod.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

func main() {
	var code atomic.Pointer[[]byte]
	http.HandleFunc("POST /v2/specialize", func(w http.ResponseWriter, r *http.Request) {
		var function struct{ Filepath string }
		var text []byte
		err := json.NewDecoder(r.Body).Decode(&function)
		if err == nil {
			text, err = os.ReadFile(function.Filepath)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		code.Store(&text)
	})
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		files, _ := filepath.Glob("/configs/*/*/greeting")
		if code.Load() == nil || len(files) != 1 {
			http.Error(w, "not specialized", http.StatusInternalServerError)
			return
		}
		greeting, _ := os.ReadFile(files[0])
		pod, _ := os.Hostname()
		fmt.Fprintf(w, "%s %s %s", *code.Load(), greeting, pod)
	})
	log.Fatal((&http.Server{Addr: ":8888", ReadHeaderTimeout: time.Minute}).ListenAndServe())
}

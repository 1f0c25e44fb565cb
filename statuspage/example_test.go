package statuspage_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/bench"
	"github.com/tenantry/tenantry/statuspage"
)

func ExampleHandler() {
	mgr, err := tenantry.New(bench.NewAPI().Config(), tenantry.Options{Selector: "example.com/tenant=true"})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/tenantry/", http.StripPrefix("/debug/tenantry", statuspage.Handler(mgr)))

	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/debug/tenantry/", http.NoBody))
	fmt.Println(page.Code)
	// Output: 200
}

// Command generate writes the chart's generated files: the Grafana dashboards, and the
// Fission preset's objects, from which the chart derives its rights.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/preset"
)

//go:generate go run .

const folder = "../helm/tenantry/files"

func main() {
	files, err := generate()
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(folder, name), content, 0o644))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func generate() (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, b := range boards {
		built, err := b.build()
		if err == nil {
			files["dashboards/"+b.uid+".json"], err = encode(built)
		}
		if err != nil {
			return nil, err
		}
	}
	plain, err := preset.Objects("")
	if err != nil {
		return nil, err
	}
	all, err := preset.Objects("control-plane") // the rights do not depend on its name
	if err != nil {
		return nil, err
	}
	files["fission.json"], err = encode(map[string][]*unstructured.Unstructured{"plain": plain, "withControlPlane": all})
	return files, err
}

func encode[T any](value T) ([]byte, error) {
	data, err := json.MarshalIndent(value, "", "  ")
	return append(data, '\n'), err
}

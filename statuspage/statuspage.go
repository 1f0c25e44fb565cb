// Package statuspage serves a live, read-only page about a Manager: its shards, its
// unhealthy tenants and their errors, a search, and the leak ledger.
package statuspage

import (
	"embed"
	"encoding/json"
	"net/http"

	"github.com/tenantry/tenantry"
)

//go:embed assets
var assets embed.FS

// The page builds its content from text nodes. This policy is the second line of defence.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"

// Handler serves the page at "/", and every tenant's [tenantry.TenantStatus] as JSON at
// "/api/v1/tenants". It loads nothing from elsewhere, and its links are relative, so it can
// be mounted under a path that ends in a slash.
//
// It has no authentication, and shows the tenants' names and errors.
func Handler(mgr *tenantry.Manager) http.Handler {
	mux := http.NewServeMux()
	for pattern, file := range map[string]string{"GET /{$}": "page.html", "GET /page.js": "page.js", "GET /page.css": "page.css"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, assets, "assets/"+file) })
	}
	mux.HandleFunc("GET /api/v1/tenants", func(w http.ResponseWriter, _ *http.Request) { reply(w, mgr.Snapshot()) })
	mux.HandleFunc("GET /overview.json", func(w http.ResponseWriter, r *http.Request) {
		reply(w, overviewOf(mgr, r.FormValue("search"), r.FormValue("shard")))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func reply[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // fails only when the client has gone
}

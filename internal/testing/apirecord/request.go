package apirecord

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// A Request is one HTTP request, in the terms that RBAC uses. Every retry is a request of its own.
type Request struct {
	Verb        string // get, list, watch, create, update, patch, delete or deletecollection
	Group       string
	Resource    string // empty for discovery and other paths that name no resource
	Subresource string
	Namespace   string // empty for cluster-wide requests, and for those on Namespace objects
	Name        string
	Streaming   bool // a watch that begins with the existing objects: a streaming list
	DryRun      bool
	Status      int // 0 until the answer comes, and if none does
}

// IsLoad reports whether the request is a LIST or a streaming list.
func (r Request) IsLoad() bool { return r.Verb == "list" || r.Streaming }

// IsWrite reports whether the request can change an object. Access reviews are
// sent as creates, but store nothing.
func (r Request) IsWrite() bool {
	return r.Group != "authorization.k8s.io" && !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
}

// Verb selects the requests with one of the verbs.
func Verb(verbs ...string) func(Request) bool {
	return func(r Request) bool { return slices.Contains(verbs, r.Verb) }
}

// Resource selects the requests for a resource, such as "pods".
func Resource(resource string) func(Request) bool {
	return func(r Request) bool { return r.Resource == resource }
}

// Namespace selects the requests within a namespace, or the cluster-wide ones if it is empty.
func Namespace(namespace string) func(Request) bool {
	return func(r Request) bool { return r.Namespace == namespace }
}

// Status selects the requests that were answered with an HTTP status code.
func Status(code int) func(Request) bool {
	return func(r Request) bool { return r.Status == code }
}

func describe(request *http.Request) Request {
	r := parsePath(request.URL.Path)
	r.DryRun = request.URL.Query().Has("dryRun")
	collection := r.Resource != "" && r.Name == ""
	switch request.Method {
	case http.MethodPost:
		r.Verb = "create"
	case http.MethodPut:
		r.Verb = "update"
	case http.MethodPatch:
		r.Verb = "patch"
	case http.MethodDelete:
		r.Verb = "delete"
		if collection {
			r.Verb = "deletecollection"
		}
	default:
		query := request.URL.Query()
		switch {
		case !collection:
			r.Verb = "get"
		case isTrue(query.Get("watch")):
			r.Verb, r.Streaming = "watch", isTrue(query.Get("sendInitialEvents"))
		default:
			r.Verb = "list"
		}
	}
	return r
}

func parsePath(path string) Request {
	var r Request
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case len(parts) > 2 && parts[0] == "api":
		parts = parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		r.Group, parts = parts[1], parts[3:]
	default:
		return r
	}
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	r.Resource, r.Name, r.Subresource = parts[0], parts[1], parts[2]
	return r
}

func isTrue(value string) bool {
	b, err := strconv.ParseBool(value)
	return err == nil && b
}

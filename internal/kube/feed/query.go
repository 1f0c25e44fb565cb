package feed

import (
	"encoding/json"
	"fmt"
	"net/url"

	"github.com/tenantry/tenantry/internal/kube/client"
)

// Form is the encoding to ask for. The server may still answer in JSON.
type Form uint8

// The forms.
const (
	JSON           Form = iota
	Protobuf            // built-in kinds
	Metadata            // PartialObjectMetadata
	MetadataJSON        // the same, in JSON only
	Table               // each object is its row in JSON, with its metadata
	TableOfObjects      // or with the whole object
)

// Query says what to list and watch.
type Query struct {
	Source         string // the name in metrics, logs and the ledger
	Resource       client.Resource
	Namespace      string // empty for all
	Labels, Fields string
	Form           Form
	// Shared marks a query in one namespace that serves the process, not a tenant.
	Shared bool
	// Filter, if set, is asked before each LIST and watch for a result of [Env.Only] or [Env.Except]. The server may ignore it.
	Filter func(list bool) string
	// Census marks the feed of all Namespaces, which finds out whether such filters work and pay.
	Census bool
	// Columns is given a Table's column definitions, at each LIST.
	Columns func(json.RawMessage)
}

// tenant is the one that the query serves, or empty if all depend on it.
func (q *Query) tenant() string {
	if q.Shared {
		return ""
	}
	return q.Namespace
}

func (q *Query) filter(list bool) string {
	switch {
	case q.Census && list:
		return everything
	case q.Filter != nil:
		return q.Filter(list)
	}
	return ""
}

func (q *Query) request(list bool, params url.Values, filter string) client.Request {
	if params.Del("shardSelector"); filter != "" {
		params.Set("shardSelector", filter)
	}
	if q.Labels != "" {
		params.Set("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		params.Set("fieldSelector", q.Fields)
	}
	if q.Form == TableOfObjects {
		params.Set("includeObject", "Object")
	}
	return client.Request{Path: q.Resource.Path(q.Namespace), Query: params, Accept: q.Form.accept(list), Bulk: list && q.Namespace == ""}
}

func (f Form) accept(list bool) string {
	const protobuf, json, meta = "application/vnd.kubernetes.protobuf", "application/json", ";g=meta.k8s.io;v=v1"
	partial := ";as=PartialObjectMetadata" + meta
	if list {
		partial = ";as=PartialObjectMetadataList" + meta
	}
	switch f {
	case Protobuf:
		return protobuf + "," + json
	case Metadata:
		return protobuf + partial + "," + json + partial + "," + json
	case MetadataJSON:
		return json + partial
	case Table, TableOfObjects:
		return json + ";as=Table" + meta
	default:
		return json
	}
}

// IsTable reports whether the objects come as rows.
func (f Form) IsTable() bool { return f == Table || f == TableOfObjects }

func (q *Query) failed(verb string, err error) error {
	return fmt.Errorf("cannot %s %s: %w", verb, q.Resource.GroupResource(), err)
}

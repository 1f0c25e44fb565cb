package wire

import (
	"encoding/json"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReadTable calls visit for each row of a Table, as an Object that has the identity of the row's own. columns may be nil.
func ReadTable(body io.Reader, columns func(json.RawMessage), visit func(*Object)) (metav1.ListMeta, error) {
	var table struct {
		Metadata          metav1.ListMeta   `json:"metadata"`
		ColumnDefinitions json.RawMessage   `json:"columnDefinitions"`
		Rows              []json.RawMessage `json:"rows"`
	}
	if err := json.NewDecoder(body).Decode(&table); err != nil {
		return metav1.ListMeta{}, err
	}
	if columns != nil {
		columns(table.ColumnDefinitions)
	}
	for _, raw := range table.Rows {
		var row struct {
			Object json.RawMessage `json:"object"`
		}
		if err := json.Unmarshal(raw, &row); err != nil {
			return metav1.ListMeta{}, fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		o, err := Peek(JSON, row.Object)
		if err != nil {
			return metav1.ListMeta{}, err
		}
		visit(&Object{Raw: raw, irregular: true, Namespace: o.Namespace, Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion})
	}
	return table.Metadata, nil
}

package simapi

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// object serves get, create, update and delete. It always answers in JSON, which
// every client accepts.
func (s *Server) object(req *http.Request, r Request) *http.Response {
	body, failure := s.act(req, r)
	if failure != nil {
		failure.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		return respond(int(failure.ErrStatus.Code), runtime.ContentTypeJSON, must(json.Marshal(failure.ErrStatus)))
	}
	return respond(http.StatusOK, runtime.ContentTypeJSON, codec{kind: r.Kind}.item(body))
}

func (s *Server) act(req *http.Request, r Request) ([]byte, *apierrors.StatusError) {
	resource := schema.GroupResource{Group: r.Kind.GVK.Group, Resource: r.Kind.Resource}
	var sent Object
	switch creates := r.Name == ""; {
	case req.Method == http.MethodPost && creates, req.Method == http.MethodPut && !creates:
		var err error
		if sent, err = decodeBody(req, r.Kind); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	case creates || req.Method != http.MethodGet && req.Method != http.MethodDelete:
		return nil, apierrors.NewMethodNotSupported(resource, req.Method)
	}
	t := s.tables[r.Kind.GVK]
	s.mu.Lock()
	defer s.mu.Unlock()
	if req.Method == http.MethodPost {
		if r.Name = sent.GetName(); r.Name == "" {
			r.Name = sent.GetGenerateName() + strconv.FormatUint(s.version, 36)
		}
	}
	stored := t.objects[r.Namespace][r.Name]
	switch {
	case req.Method == http.MethodPost && stored != nil:
		return nil, apierrors.NewAlreadyExists(resource, r.Name)
	case req.Method != http.MethodPost && stored == nil:
		return nil, apierrors.NewNotFound(resource, r.Name)
	case req.Method == http.MethodGet:
		return stored.raw, nil
	case req.Method == http.MethodDelete:
		s.delete(r.Kind, r.Namespace, r.Name)
		return stored.raw, nil
	case stored != nil && sent.GetResourceVersion() != "" && sent.GetResourceVersion() != r.Kind.load(stored.raw).GetResourceVersion():
		return nil, apierrors.NewConflict(resource, r.Name, fmt.Errorf("version %s is outdated", sent.GetResourceVersion()))
	}
	sent.SetNamespace(r.Namespace)
	sent.SetName(r.Name)
	s.put(t, sent)
	return t.objects[r.Namespace][r.Name].raw, nil
}

func decodeBody(req *http.Request, k Kind) (Object, error) {
	if req.Body == nil {
		return nil, io.ErrUnexpectedEOF
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	o := k.New()
	if k.custom {
		return o, json.Unmarshal(body, o)
	}
	return o, runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, o)
}

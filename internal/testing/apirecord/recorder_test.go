package apirecord

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestsAreNamedAsRBACNamesThem(t *testing.T) {
	for line, want := range map[string]Request{
		"GET /apis/apps/v1":                       {Verb: "get"},
		"GET /api/v1/namespaces":                  {Verb: "list", Resource: "namespaces"},
		"GET /api/v1/namespaces/a":                {Verb: "get", Resource: "namespaces", Name: "a"},
		"PATCH /api/v1/namespaces/a/status":       {Verb: "patch", Resource: "namespaces", Name: "a", Subresource: "status"},
		"GET /api/v1/namespaces/a/pods?watch=1":   {Verb: "watch", Resource: "pods", Namespace: "a"},
		"DELETE /api/v1/namespaces/a/pods":        {Verb: "deletecollection", Resource: "pods", Namespace: "a"},
		"PUT /apis/x.io/v1/namespaces/a/things/b": {Verb: "update", Group: "x.io", Resource: "things", Namespace: "a", Name: "b"},

		"GET /api/v1/pods?watch=true&sendInitialEvents=true": {Verb: "watch", Resource: "pods", Streaming: true},
	} {
		method, target, _ := strings.Cut(line, " ")
		assert.Equal(t, want, describe(httptest.NewRequest(method, target, http.NoBody)), line)
	}
}

type cannedBody struct{ io.Reader }

func (c cannedBody) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(c.Reader)}, nil
}

func open(t *testing.T, r *Recorder, target string, body io.Reader) io.ReadCloser {
	t.Helper()
	response, err := (&transport{recorder: r, next: cannedBody{body}}).RoundTrip(httptest.NewRequest(http.MethodGet, target, http.NoBody))
	require.NoError(t, err)
	return response.Body
}

func loadsInFlight(r *Recorder) int {
	r.Reset()
	return r.PeakLoads()
}

func TestListIsInFlightUntilItsBodyEnds(t *testing.T) {
	var r Recorder
	first := open(t, &r, "/api/v1/pods", strings.NewReader("items"))
	second := open(t, &r, "/api/v1/secrets", strings.NewReader("items"))
	_, err := io.ReadAll(first)
	require.NoError(t, err)
	require.NoError(t, first.Close())

	assert.Equal(t, 2, r.PeakLoads())
	assert.Equal(t, 1, r.Count(Resource("pods"), Status(http.StatusOK)))
	assert.Equal(t, 1, loadsInFlight(&r))
	require.NoError(t, second.Close())
	assert.Zero(t, loadsInFlight(&r))
}

func TestStreamingListIsInFlightUntilItsBookmark(t *testing.T) {
	objects := strings.Repeat("object ", 20)
	for name, split := range map[string]func(io.Reader) io.Reader{"by byte": iotest.OneByteReader, "by halves": iotest.HalfReader} {
		t.Run(name, func(t *testing.T) {
			var r Recorder
			body := open(t, &r, "/api/v1/pods?watch=true&sendInitialEvents=true", split(strings.NewReader(objects+string(endOfList)+"later")))

			_, err := io.ReadFull(body, make([]byte, len(objects)+3))
			require.NoError(t, err)
			assert.Equal(t, 1, loadsInFlight(&r))

			_, err = io.ReadFull(body, make([]byte, len(endOfList)))
			require.NoError(t, err)
			assert.Zero(t, loadsInFlight(&r))
			assert.Equal(t, 1, r.OpenWatches(Resource("pods")))

			require.NoError(t, body.Close())
			assert.Zero(t, r.OpenWatches())
		})
	}
}

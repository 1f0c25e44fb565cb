package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A standIn answers for function Pods. Fission's ports are fixed, so each has a loopback address of its own.
type standIn struct {
	ip, url     string
	specialized atomic.Int32 // calls of the fetcher
	calls       atomic.Int32 // calls of a function
}

func newStandIn(t *testing.T) *standIn {
	s := &standIn{ip: fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))}
	s.url = "http://" + s.ip + ":8888"
	s.serve(t, "8000", func(http.ResponseWriter, *http.Request) { s.specialized.Add(1) })
	s.serve(t, "8888", func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		fmt.Fprintf(w, "hello from %s/%s", r.Header.Get("X-Fission-Function-Namespace"), r.Header.Get("X-Fission-Function-Name"))
	})
	return s
}

func (s *standIn) serve(t *testing.T, port string, handler http.HandlerFunc) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(s.ip, port))
	require.NoError(t, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

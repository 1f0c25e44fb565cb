package client

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// pipes is a listener without a socket, so that it works in fake time.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error   { return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

func TestBurstSharesOneNewConnection(t *testing.T) {
	const streams = 10
	synctest.Test(t, func(t *testing.T) {
		listener := make(pipes)
		server := &httptest.Server{Listener: listener, EnableHTTP2: true, Config: &http.Server{
			HTTP2: &http.HTTP2Config{MaxConcurrentStreams: streams},
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.NoError(t, http.NewResponseController(w).Flush())
				<-r.Context().Done()
			}),
		}}
		server.StartTLS()
		defer server.Close()
		defer close(listener)

		var dialled atomic.Int32
		client, err := New(&rest.Config{
			Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
			Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
				if dialled.Add(1) == 3 {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				time.Sleep(time.Millisecond) // fake, and long enough for every request to miss this connection
				ours, theirs := net.Pipe()
				listener <- theirs
				return ours, nil
			},
		}, func(string, string) {})
		require.NoError(t, err)
		defer client.Close()
		watch := func(n int) {
			var opened sync.WaitGroup
			for range n {
				opened.Go(func() {
					_, err := client.Open(t.Context(), Request{Path: "/"}) //nolint:bodyclose // it stays open until Close
					assert.NoError(t, err)
				})
			}
			opened.Wait()
			synctest.Wait()
		}

		watch(1)
		watch(streams - 1)
		watch(streams)
		assert.EqualValues(t, 2, dialled.Load())

		began := time.Now()
		watch(2)
		assert.Less(t, time.Since(began), time.Second, "a dial that hangs holds up no request")
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestConnectionThatIsSharedOnlyAfterItsFirstAnswerStillSparesADial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dials
		d.multiplexed.Store(true)
		send := func(connectsAfter time.Duration) (dialled bool) {
			verdict := make(chan error, 1)
			_, err := d.roundTrip(roundTripFunc(func(r *http.Request) (*http.Response, error) { //nolint:bodyclose // it has none
				go func() { verdict <- d.admit(r.Context()) }()
				time.Sleep(connectsAfter)
				httptrace.ContextClientTrace(r.Context()).GotConn(httptrace.GotConnInfo{})
				return &http.Response{ProtoMajor: 2}, nil
			}), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
			assert.NoError(t, err)
			return <-verdict == nil
		}
		var requests sync.WaitGroup
		requests.Go(func() { assert.True(t, send(time.Millisecond)) })
		synctest.Wait()
		requests.Go(func() { assert.False(t, send(2*time.Millisecond)) })
		requests.Go(func() { assert.True(t, send(followFor/2), "one that the connection never reaches dials soon") })
		requests.Wait()
	})
}

package h2watch_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/kube/h2watch"
	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const streamsPerConnection = 10

type fixture struct {
	*testing.T
	server    *httptest.Server
	transport *h2watch.Transport
	like      *http.Transport
	dials     atomic.Int32
	reads     atomic.Int32
	frozen    atomic.Bool // nothing that the server sends arrives
}

// freezing has no deadlines, like a tunnel through SSH.
type freezing struct {
	net.Conn
	of *fixture
}

func (freezing) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (freezing) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (freezing) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

func (c freezing) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.of.frozen.Load() {
			c.of.reads.Add(1)
			return n, err
		}
	}
}

func serve(t *testing.T, http2 bool, handler http.HandlerFunc) *fixture {
	t.Parallel()
	f := &fixture{T: t, server: httptest.NewUnstartedServer(handler), transport: h2watch.New(100*time.Millisecond, 2*time.Second)}
	f.server.EnableHTTP2, f.server.Config.HTTP2 = http2, &http.HTTP2Config{MaxConcurrentStreams: streamsPerConnection}
	f.server.StartTLS()
	t.Cleanup(f.server.Close)
	t.Cleanup(f.transport.Close)
	f.like, _ = f.server.Client().Transport.(*http.Transport)
	f.like.TLSClientConfig.NextProtos = []string{"h2", "http/1.1"}
	f.like.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		f.dials.Add(1)
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return freezing{conn, f}, err
	}
	return f
}

func (f *fixture) send(ctx context.Context, path string) (*h2watch.Body, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, f.server.URL+path, http.NoBody)
	response, err := f.transport.Send(request, f.like) //nolint:bodyclose // by the clean-up
	if err != nil {
		return nil, err
	}
	body, _ := response.Body.(*h2watch.Body)
	f.Cleanup(func() { _ = body.Close() })
	return body, nil
}

func (f *fixture) open(path string) *h2watch.Body {
	body, err := f.send(f.Context(), path)
	require.NoError(f, err)
	return body
}

// silent answers, and then sends each text until it is cancelled.
func silent(texts <-chan string, ended chan<- struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for http.NewResponseController(w).Flush() == nil {
			select {
			case text := <-texts:
				_, _ = io.WriteString(w, text)
			case <-r.Context().Done():
				if ended != nil {
					close(ended)
				}
				return
			}
		}
	}
}

func TestHeadersAndStatusPassBothWaysAtAnySize(t *testing.T) {
	f := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Echo", r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, r.URL.RequestURI())
	})
	for _, token := range []string{"short", strings.Repeat("long^", 10_000)} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, f.server.URL+"/a?b=c%20d", http.NoBody)
		request.Header.Set("Authorization", token)
		response, err := f.transport.Send(request, f.like)
		require.NoError(t, err)
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusForbidden, response.StatusCode)
		assert.Equal(t, token, response.Header.Get("Echo"))
		assert.Equal(t, "/a?b=c%20d", string(text))
	}
}

func TestARequestGoesWhereAWrapperHasPointedIt(t *testing.T) {
	f := serve(t, true, silent(nil, nil))
	f.open("/")
	other := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Echo", r.Host) }))
	other.EnableHTTP2 = true
	other.StartTLS()
	defer other.Close()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, other.URL, http.NoBody)
	request.Host = "api.example.com"
	response, err := f.transport.Send(request, f.like)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, request.Host, response.Header.Get("Echo"))
}

func TestOnlyTheRequestLimitsTheWaitForANameServer(t *testing.T) {
	f := serve(t, true, silent(nil, nil))
	dial := f.like.DialContext
	f.like.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		_, limited := ctx.Deadline()
		assert.False(t, limited)
		return dial(ctx, network, address)
	}
	f.open("/")
	assert.EqualValues(t, 1, f.dials.Load())
}

func TestIdleStreamsShareConnectionsAndHaveNoGoroutine(t *testing.T) {
	texts := make(chan string)
	f := serve(t, true, silent(texts, nil))
	const streams = 5 * streamsPerConnection
	woken := make(chan *h2watch.Body, streams)
	var opening sync.WaitGroup
	pprof.Do(t.Context(), pprof.Labels("test", "idle"), func(ctx context.Context) {
		for range streams {
			opening.Go(func() {
				if body, err := f.send(ctx, "/"); assert.NoError(t, err) {
					body.OnReady(func() { woken <- body })
				}
			})
		}
	})
	opening.Wait()
	assert.EqualValues(t, streams/streamsPerConnection, f.dials.Load())
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		var stacks strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		assert.Regexp(t, `(?m)^5 @.*\n# labels: {"test":"idle"}`, stacks.String())
		assert.Equal(t, 1, strings.Count(stacks.String(), `"idle"`))
	}, time.Minute, 10*time.Millisecond)

	texts <- "event"
	body, text := <-woken, make([]byte, 5)
	_, err := io.ReadFull(body, text)
	require.NoError(t, err)
	assert.Equal(t, "event", string(text))
	assert.False(t, body.Ready())
	assert.Empty(t, woken)
}

func TestAStreamThatIsNotReadHoldsUpNoOtherAndLosesNothing(t *testing.T) {
	content := make([]byte, 9<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	f := serve(t, true, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
	slow := f.open("/")
	for _, body := range []*h2watch.Body{f.open("/"), slow} {
		got, err := io.ReadAll(body)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(content, got))
	}
	assert.EqualValues(t, 1, f.dials.Load())
}

func TestCancellingEndsAStreamAtBothEndsAndFreesItsPlace(t *testing.T) {
	ended := make(chan struct{})
	f := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		silent(nil, map[string]chan struct{}{"/cancelled": ended}[r.URL.Path])(w, r)
	})
	for range streamsPerConnection - 1 {
		f.open("/")
	}
	ctx, cancel := context.WithCancelCause(t.Context())
	body, err := f.send(ctx, "/cancelled")
	require.NoError(t, err)
	cancel(io.ErrNoProgress)
	_, err = io.ReadAll(body)
	require.ErrorIs(t, err, io.ErrNoProgress)
	<-ended
	for range 3 {
		require.NoError(t, f.open("/").Close())
	}
	assert.LessOrEqual(t, f.dials.Load(), int32(2))
}

func TestASilentConnectionLastsWhileItsPingsAreAnswered(t *testing.T) {
	f := serve(t, true, silent(nil, nil))
	body := f.open("/")
	require.Eventually(t, func() bool { return f.reads.Load() > 40 }, time.Minute, 10*time.Millisecond) // twice as long as one may go unanswered
	assert.False(t, body.Ready())
}

func TestABreakIsNeverTakenForTheEnd(t *testing.T) {
	for name, breakIt := range map[string]func(*fixture){
		"the connection closes": func(f *fixture) { f.server.CloseClientConnections() },
		"the server freezes":    func(f *fixture) { f.frozen.Store(true) },
		"the transport closes":  func(f *fixture) { f.transport.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			f := serve(t, true, silent(nil, nil))
			body := f.open("/")
			breakIt(f)
			_, err := io.ReadAll(body)
			require.ErrorContains(t, err, "the connection is lost")
			assert.NotErrorIs(t, err, io.EOF)
		})
	}
	t.Run("the stream is reset", func(t *testing.T) {
		f := serve(t, true, func(w http.ResponseWriter, _ *http.Request) {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		})
		_, err := io.ReadAll(f.open("/"))
		assert.ErrorContains(t, err, "INTERNAL_ERROR")
	})
}

func TestAfterAGoAwayOpenStreamsGoOnAndNewOnesGetAnotherConnection(t *testing.T) {
	texts := make(chan string)
	f := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/leave":
			w.Header().Set("Connection", "close") // as the API server does for --goaway-chance
		case "/watch":
			silent(texts, nil)(w, r)
		}
	})
	body := f.open("/watch")
	f.open("/leave")
	texts <- "x"
	_, err := io.ReadFull(body, make([]byte, 1))
	require.NoError(t, err)
	f.open("/")
	assert.EqualValues(t, 2, f.dials.Load())
}

func TestWhatIsNotDirectHTTP2IsLeftToAnotherTransport(t *testing.T) {
	f := serve(t, false, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	f.like.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: f.server.Listener.Addr().String()})
	_, err := f.send(t.Context(), "/")
	require.ErrorIs(t, err, h2watch.ErrUnsupported)
	assert.Zero(t, f.dials.Load())

	f.like.Proxy = nil
	for range 2 {
		_, err = f.send(t.Context(), "/")
		require.ErrorIs(t, err, h2watch.ErrUnsupported)
	}
	assert.EqualValues(t, 1, f.dials.Load())
}

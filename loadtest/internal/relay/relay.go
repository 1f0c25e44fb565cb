// Package relay passes TCP connections on to a server on loopback, and can be cut as a network is.
package relay

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/tenantry/tenantry/dispatch"
)

// A Relay takes one call at a time.
type Relay struct {
	Address string // for clients

	server  string
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start relays to the server at an address until Close.
func Start(ctx context.Context, server string) (*Relay, error) {
	r := &Relay{Address: "127.0.0.1:0", server: server}
	return r, r.listen(ctx)
}

// Cut breaks every connection, and refuses new ones for a while.
func (r *Relay) Cut(ctx context.Context, d time.Duration) error {
	r.Close()
	if !dispatch.Sleep(ctx, d) {
		return ctx.Err()
	}
	return r.listen(ctx)
}

// Close breaks every connection.
func (r *Relay) Close() {
	r.stop()
	r.running.Wait()
}

func (r *Relay) listen(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", r.Address)
	if err != nil {
		return err
	}
	r.Address = listener.Addr().String()
	ctx, r.stop = context.WithCancel(ctx)
	r.closeAfter(ctx, listener)
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.pass(ctx, client) })
		}
	})
	return nil
}

func (r *Relay) pass(ctx context.Context, client net.Conn) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	r.closeAfter(ctx, client)
	server, err := new(net.Dialer).DialContext(ctx, "tcp", r.server)
	if err != nil {
		return
	}
	r.closeAfter(ctx, server)
	r.running.Go(func() {
		defer end()
		_, _ = io.Copy(server, client) // any end of it ends the connection
	})
	_, _ = io.Copy(client, server) // likewise
}

func (r *Relay) closeAfter(ctx context.Context, c io.Closer) {
	r.running.Go(func() {
		<-ctx.Done()
		_ = c.Close() // it is being broken on purpose
	})
}

package localcluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// FreeAddresses returns n different loopback addresses, as host:port, on which
// nothing listens. The ports lie below the range that the kernel hands out, so no
// outgoing connection can take one while its server is down for a restart.
func FreeAddresses(n int) ([]string, error) {
	const lowest, span, attempts = 20000, 12000, 1000
	var (
		addresses []string
		last      error
	)
	for range attempts {
		if len(addresses) == n {
			return addresses, nil
		}
		listener, err := net.Listen("tcp", net.JoinHostPort(loopback, strconv.Itoa(lowest+rand.IntN(span))))
		if err != nil {
			last = err
			continue
		}
		defer listener.Close() // held until the end, so that no port is picked twice
		addresses = append(addresses, listener.Addr().String())
	}
	return nil, fmt.Errorf("no free port on %s: %w", loopback, last)
}

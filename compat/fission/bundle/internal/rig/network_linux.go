package rig

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// raiseLoopback refuses any network but a new one, since Fission's servers listen on every address.
func raiseLoopback() error {
	if addresses, err := net.InterfaceAddrs(); err != nil || len(addresses) > 0 {
		return errors.Join(err, errors.New(`this needs a new network namespace; run it through "make test-fission" or "make fission-load"`))
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

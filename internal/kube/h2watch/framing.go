package h2watch

import "net/http"

const prefixSize = 4

// framing follows where the events of a protobuf watch end: each has its length before it.
type framing struct {
	known   bool
	partial int    // bytes so far of an event that has not ended
	left    uint32 // of that event, or what its prefix says so far
}

func framingOf(header http.Header) framing {
	return framing{known: header.Get("Content-Type") == "application/vnd.kubernetes.protobuf;stream=watch" && header.Get("Content-Encoding") == ""}
}

func (f *framing) pass(data []byte) {
	for f.known && len(data) > 0 {
		n := uint32(1)
		if f.partial < prefixSize {
			f.left = f.left<<8 | uint32(data[0])
		} else {
			n = min(f.left, uint32(len(data)))
			f.left -= n
		}
		if data, f.partial = data[n:], f.partial+int(n); f.partial >= prefixSize && f.left == 0 {
			f.partial = 0
		}
	}
}

package proxy

import (
	"net/http"
	"time"
)

// An output is a response that gives up on a client which takes nothing for slowClient. After a failure it writes no more.
type output struct {
	http.ResponseWriter
	control *http.ResponseController
	renewed time.Time // the deadline, or zero if there is none
	err     error
}

func newOutput(w http.ResponseWriter) *output {
	return &output{ResponseWriter: w, control: http.NewResponseController(w)}
}

func (o *output) write(pieces ...[]byte) {
	if time.Since(o.renewed) > time.Second {
		o.renewed = time.Now()
		_ = o.control.SetWriteDeadline(o.renewed.Add(slowClient)) // if the connection has gone, the write says so
	}
	for _, piece := range pieces {
		if o.err == nil {
			_, o.err = o.Write(piece)
		}
	}
}

// flush reports whether the client is still there. It lifts the deadline, which would end an idle HTTP/2 stream.
func (o *output) flush() bool {
	if o.err == nil {
		o.err = o.control.Flush()
	}
	if o.err == nil && !o.renewed.IsZero() {
		o.renewed, o.err = time.Time{}, o.control.SetWriteDeadline(time.Time{})
	}
	return o.err == nil
}

package h2watch

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"pgregory.net/rapid"
)

var protobufWatch = http.Header{"Content-Type": {"application/vnd.kubernetes.protobuf;stream=watch"}}

func arrive(t require.TestingT, b *Body, data []byte) {
	var wire bytes.Buffer
	framer := http2.NewFramer(&wire, &wire)
	require.NoError(t, framer.WriteData(1, false, data))
	frame, err := framer.ReadFrame()
	require.NoError(t, err)
	piece, _ := frame.(*http2.DataFrame)
	require.NoError(t, b.receive(piece))
}

func bodyOf(header http.Header) *Body {
	return &Body{conn: &conn{transport: &Transport{}}, framing: framingOf(header)}
}

func TestAReaderIsWokenForEveryEndOfAnEventAndNotForASmallStart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sent, got []byte
		var ends []int
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, 3*blockSize), 1, 8).Draw(t, "events") {
			sent = append(binary.BigEndian.AppendUint32(sent, uint32(size)), bytes.Repeat([]byte{byte(i)}, size)...)
			ends = append(ends, len(sent))
		}
		b, ended := bodyOf(protobufWatch), 0
		for at := 0; at < len(sent); {
			n := min(rapid.IntRange(1, maxFrame).Draw(t, "piece"), len(sent)-at)
			arrive(t, b, sent[at:at+n])
			for at += n; len(ends) > 0 && ends[0] <= at; ends = ends[1:] {
				ended = ends[0]
			}
			for len(got) < ended || at-len(got) > blockSize {
				require.True(t, b.Ready())
				part := make([]byte, rapid.IntRange(1, blockSize).Draw(t, "read"))
				n, err := b.Read(part)
				require.NoError(t, err)
				got = append(got, part[:n]...)
			}
			require.False(t, b.Ready())
		}
		require.True(t, bytes.Equal(sent, got))
		require.Nil(t, b.block)
	})
}

func TestAnyOtherBodyIsReadyAtItsFirstByte(t *testing.T) {
	compressed := protobufWatch.Clone()
	compressed.Set("Content-Encoding", "gzip")
	for _, header := range []http.Header{{"Content-Type": {"application/json"}}, compressed} {
		b := bodyOf(header)
		arrive(t, b, []byte{1})
		require.True(t, b.Ready(), header)
	}
}

func TestABreakWithinAnEventIsNotHeldBack(t *testing.T) {
	b := bodyOf(protobufWatch)
	arrive(t, b, []byte{0, 0, 0, 9, 1})
	require.False(t, b.Ready())
	b.err = errSilent
	n, err := b.Read(make([]byte, 16))
	require.Equal(t, 5, n)
	require.ErrorIs(t, err, errSilent)
}

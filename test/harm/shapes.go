package harm

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	host     = "service.test"
	callPath = "/harm.Service/Call"
)

// A shape is one way to send a body.
type shape struct {
	name string
	// bodies are what the service may get: the bytes as sent, or as a neighbour decodes them.
	bodies [][]byte
	// send returns what the client got. It calls pause in the middle of the body, if it has one.
	send   func(c client, pause func()) string
	pauses bool
}

type client struct {
	ctx           context.Context
	addr, name    string
	authorization string
}

// random returns bytes in which a lost, repeated or misplaced piece shows.
func random(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(b) // never fails
	return b
}

func frame(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

var tunnelled = random(3000)

var shapes = sync.OnceValue(func() []shape {
	large, messages := random(200_000), slices.Concat(frame(random(10)), frame(random(70_000)), frame(nil), frame(random(300)))
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(large[:50_000]) // a buffer never fails
	zipper.Close()

	all := []shape{
		call("gRPC unary", "", 30_000),
		call("gRPC client stream", replyOnce, 10, 70_000, 300),
		call("gRPC server stream", replyMany, 500),
		call("gRPC two-way stream", replyEach, 10, 70_000, 300),
		{"WebSocket", [][]byte{tunnelled}, upgrade, true},
	}
	for _, p := range []post{
		{name: "declared", body: random(20), declared: true},
		{name: "declared and large", body: large, declared: true},
		{name: "chunked", body: large},
		{name: "trailers", body: random(20), trailers: true},
		{name: "trailers and large", body: large, trailers: true},
		{name: "gzip", body: zipped.Bytes(), decoded: large[:50_000], declared: true, header: []string{"Content-Encoding", "gzip"}},
		{name: "empty", declared: true},
		{name: "empty and chunked"},
		{name: "100-continue", body: large, declared: true, header: []string{"Expect", "100-continue"}},
		{name: "gRPC-Web", body: messages, header: []string{"Content-Type", "application/grpc-web+proto"}},
		{name: "Connect", body: messages, header: []string{"Content-Type", "application/connect+proto"}},
	} {
		for _, version := range []string{"HTTP/1.1", "HTTP/2"} {
			p.http2 = version == "HTTP/2"
			all = append(all, shape{p.name + " on " + version, [][]byte{p.body, p.decoded}, p.send, p.body != nil})
			if p.decoded == nil {
				all[len(all)-1].bodies = [][]byte{p.body}
			}
		}
	}
	return all
})

type post struct {
	name                      string
	body, decoded             []byte
	header                    []string // a name and its value
	declared, trailers, http2 bool
}

// pausing reads as empty, once the pause is over.
type pausing func()

func (p pausing) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func (p post) send(c client, pause func()) string {
	half := len(p.body) / 2
	body := io.MultiReader(bytes.NewReader(p.body[:half]), pausing(pause), bytes.NewReader(p.body[half:]))
	if p.body == nil {
		body = io.MultiReader()
	}
	req, err := http.NewRequestWithContext(c.ctx, http.MethodPost, "http://"+c.addr+callPath, body)
	if err != nil {
		return err.Error()
	}
	req.Host, req.ContentLength = host, -1
	req.Header.Set(nameHeader, c.name)
	req.Header.Set("Authorization", c.authorization)
	if p.header != nil {
		req.Header.Set(p.header[0], p.header[1])
	}
	if p.declared {
		if req.ContentLength = int64(len(p.body)); p.body == nil {
			req.Body = http.NoBody
		}
	}
	if p.trailers {
		req.Trailer = http.Header{"X-Sum": {digest(p.body)}}
	}
	transport := &http.Transport{Protocols: new(http.Protocols), ExpectContinueTimeout: time.Second, DisableCompression: true}
	defer transport.CloseIdleConnections()
	transport.Protocols.SetUnencryptedHTTP2(p.http2)
	transport.Protocols.SetHTTP1(!p.http2)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	return fmt.Sprintln(resp.Status, digest(got), err) + describe(resp.Header) + describe(resp.Trailer)
}

// call is a gRPC call that sends messages of these sizes. It pauses after the first, if there are more.
func call(name, reply string, sizes ...int) shape {
	var wire []byte
	for _, size := range sizes {
		message, _ := proto.Marshal(wrapperspb.Bytes(random(size))) // bytes always marshal
		wire = append(wire, frame(message)...)
	}
	return shape{name, [][]byte{wire}, func(c client, pause func()) (got string) {
		conn, err := grpc.NewClient("passthrough:///"+c.addr, grpc.WithNoProxy(), grpc.WithAuthority(host), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err.Error()
		}
		defer conn.Close()
		kind := &grpc.StreamDesc{ClientStreams: len(sizes) > 1, ServerStreams: reply == replyEach || reply == replyMany}
		stream, err := conn.NewStream(metadata.AppendToOutgoingContext(c.ctx, nameHeader, c.name, replyHeader, reply, "authorization", c.authorization), kind, callPath)
		if err != nil {
			return err.Error()
		}
		go func() {
			for i, size := range sizes {
				if i == 1 {
					pause()
				}
				_ = stream.SendMsg(wrapperspb.Bytes(random(size))) // a failure shows in what is received
			}
			if kind.ClientStreams {
				_ = stream.CloseSend()
			}
		}()
		for err == nil {
			var message wrapperspb.BytesValue
			err = stream.RecvMsg(&message)
			if got += fmt.Sprintln(digest(message.GetValue()), err); !kind.ServerStreams {
				break
			}
		}
		return got
	}, len(sizes) > 1}
}

func upgrade(c client, pause func()) string {
	conn, err := net.Dial("tcp", c.addr)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	defer context.AfterFunc(c.ctx, func() { conn.Close() })()
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: upgrade\r\nUpgrade: websocket\r\n%s: %s\r\n%s: %s\r\nAuthorization: %s\r\n\r\n",
		host, nameHeader, c.name, replyHeader, replyUpgrade, c.authorization)
	reader := bufio.NewReader(conn)
	resp, err := http.ReadResponse(reader, nil)
	if err != nil {
		return err.Error()
	}
	_, first := conn.Write(tunnelled[:1000])
	pause()
	_, second := conn.Write(tunnelled[1000:])
	got := make([]byte, len(tunnelled))
	_, err = io.ReadFull(reader, got)
	return fmt.Sprintln(resp.Status, digest(got), errors.Join(first, second, err)) + describe(resp.Header)
}

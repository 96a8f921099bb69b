package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	_ "embed" // the script
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"

	"plimsoll/internal/guard"
	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

// Store is one connection for all of a replica's pools. It connects when first used,
// and again after a failure.
type Store struct {
	policy.Fleet

	mu      sync.Mutex
	current *connection
}

type connection struct {
	began    time.Time
	done     chan struct{} // the rest is set before it is closed
	client   valkey.Client
	password string
	err      error
}

// redialInterval is the least time between attempts to connect.
const redialInterval = 250 * time.Millisecond

// The client's defaults suit heavy use. A few small calls a second need much less memory.
const (
	oneConnection = -1       // as PipelineMultiplex; the default is four connections
	ringScale     = 6        // 2^6 calls may be under way at once
	bufferBytes   = 16 << 10 // in each direction
)

func (s *Store) connection() *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		s.current = &connection{began: time.Now(), done: make(chan struct{})}
		go s.dial(s.current)
	}
	return s.current
}

// dial reads the files afresh, so a new password or CA needs no restart.
func (s *Store) dial(c *connection) {
	defer guard.Recover()
	defer close(c.done)
	c.err = errors.New("a panic cut the connection short") // unless we get to the end
	o, err := s.options()
	if err == nil {
		c.password = o.Password
		c.client, err = valkey.NewClient(o)
	}
	c.err = err
}

func (s *Store) options() (valkey.ClientOption, error) {
	o, err := valkey.ParseURL(s.URL)
	if err != nil {
		return o, errors.New("fleet.url has a parameter that cannot be read") // the library's error would quote the URL
	}
	if s.PasswordFile != "" {
		text, err := os.ReadFile(s.PasswordFile)
		if err != nil {
			return o, err
		}
		o.Password = strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
	}
	if o.TLSConfig != nil {
		o.TLSConfig = &tls.Config{InsecureSkipVerify: o.TLSConfig.InsecureSkipVerify} // with no ServerName, each node is checked against its own host name
		if s.CAFile != "" {
			text, err := os.ReadFile(s.CAFile)
			if o.TLSConfig.RootCAs = x509.NewCertPool(); !o.TLSConfig.RootCAs.AppendCertsFromPEM(text) {
				return o, errors.Join(err, fmt.Errorf("%s: no certificate in PEM form", s.CAFile))
			}
		}
	}
	o.Dialer.Timeout, o.ConnWriteTimeout = callTimeout, callTimeout
	o.Sentinel.Dialer, o.Sentinel.TLSConfig, o.Sentinel.Username, o.Sentinel.Password = o.Dialer, o.TLSConfig, o.Username, o.Password
	o.DisableCache, o.DisableRetry, o.PipelineMultiplex, o.RingScaleEachConn = true, true, oneConnection, ringScale
	o.ReadBufferEachConn, o.WriteBufferEachConn = bufferBytes, bufferBytes
	return o, nil
}

// drop closes c, unless it has been replaced already. The next call connects afresh, and so finds a store that has moved.
func (s *Store) drop(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c == nil || s.current != c {
		return
	}
	s.current = nil
	go func() {
		defer guard.Recover()
		if <-c.done; c.err == nil {
			c.client.Close()
		}
	}()
}

// Close closes the connection.
func (s *Store) Close() {
	s.mu.Lock()
	c := s.current
	s.mu.Unlock()
	s.drop(c)
}

//go:embed lease.lua
var leaseSource string

var leaseScript = valkey.NewLuaScript(leaseSource)

// formatVersion is in every key. Replicas of different versions do not see each other.
const formatVersion = "v1"

// A leaseRequest is the argument of lease.lua, which knows the fields by their JSON names.
type leaseRequest struct {
	Call         int64    `json:"call"`     // this call's number, from 1
	LastAnswered int64    `json:"answered"` // the number of the last call that was answered
	Limits       [2]int64 `json:"limits"`   // slots and bytes, in this replica's policy
	Total        quotas   `json:"cap"`      // the whole fleet's quotas, as the plan assumed them
	Held         quotas   `json:"held"`     // the most that this replica may be using
	Entitled     quotas   `json:"due"`      // this and the next three are from the plan
	Want         quotas   `json:"want"`
	Report       []int64  `json:"told"`
	Claim        int      `json:"claim"`
	Leaving      bool     `json:"leaving"` // deletes the lease

	// The package's timing constants, in milliseconds.
	Lease             int64 `json:"lease"`
	Sweep             int64 `json:"sweep"`
	Relearn           int64 `json:"relearn"`
	Silence           int64 `json:"silence"`
	SilencePerReplica int64 `json:"silenceEach"`
}

// parts returns slices of the report's own figures, in the order in which the store keeps them.
func (r *report) parts() [][]int64 { return [][]int64{r.demand[0][:], r.demand[1][:], r.reserved[:]} }

// The script answers with three rows: a header, the grant, and the sum of the others' reports.
const (
	headerRow = iota
	grantRow
	othersRow
	numRows
)

// The header's fields.
const (
	replicasField = iota
	requestsField
	bytesField
	hasClaimField
	relearningField
	numHeaderFields
)

func (s *Store) renew(pool, id string, request *leaseRequest) (grant quotas, view fleetView, err error) {
	request.Lease, request.Sweep, request.Relearn = leaseTime.Milliseconds(), sweepInterval.Milliseconds(), relearnTime.Milliseconds()
	request.Silence, request.SilencePerReplica = maxSilence.Milliseconds(), maxSilencePerReplica.Milliseconds()
	text, err := json.Marshal(request)
	if err != nil {
		return grant, view, err
	}
	rows, err := s.run(fmt.Sprintf("plimsoll:%s:%s:%s", formatVersion, s.Name, pool), id, string(text))
	if err != nil {
		return grant, view, err
	}
	if len(rows) != numRows || len(rows[headerRow]) != numHeaderFields || len(rows[grantRow]) != numQuotas || len(rows[othersRow]) != len(request.Report) {
		return grant, view, errors.New("the store's answer has the wrong shape")
	}
	header := rows[headerRow]
	view = fleetView{
		replicas: header[replicasField], limit: ledger.Amount{Requests: header[requestsField], Bytes: header[bytesField]},
		hasClaim: header[hasClaimField] == 1, relearning: header[relearningField] == 1,
	}
	rest := rows[othersRow]
	for _, into := range view.others.parts() {
		rest = rest[copy(into, rest):]
	}
	return quotas(rows[grantRow]), view, nil
}

func (s *Store) run(key string, args ...string) (rows [][]int64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	c := s.connection()
	select {
	case <-c.done:
	case <-ctx.Done():
		return nil, errors.New("the store has not answered an attempt to connect")
	}
	var messages []valkey.ValkeyMessage
	err = c.err
	if err == nil {
		messages, err = leaseScript.Exec(ctx, c.client, []string{key}, args).ToArray()
	}
	for i := 0; i < len(messages) && err == nil; i++ {
		rows = append(rows, nil)
		rows[i], err = messages[i].AsIntSlice()
	}
	if err == nil {
		return rows, nil
	}
	if time.Since(c.began) >= redialInterval {
		s.drop(c)
	}
	// Keep the password out of the error. A store that does not know a command quotes its arguments,
	// perhaps cut short, so searching for the whole password would not be enough.
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	if c.password != "" {
		text = strings.ReplaceAll(text, c.password, "[password]")
	}
	return nil, errors.New(text)
}

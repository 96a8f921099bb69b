package rig

import (
	"bytes"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
)

// EnvoyOptions says how an Envoy differs from the shipped configuration.
type EnvoyOptions struct {
	Version     string // LatestEnvoy if empty
	Addr, Admin string // free ports if empty
	Processor   string // any ext_proc server, as HOST:PORT or unix:PATH; without it or Module there is no filter
	Module      *Server
	Workers     int      // 1 if 0
	Flags       []string // in place of --disable-hot-restart
	// Discovery has Envoy read its listeners from a file, so that Update can change them.
	Discovery bool
	// Parent is the Envoy whose addresses this one takes over, in a hot restart.
	Parent  *Envoy
	Env     []string
	Service string // may be empty if an edit routes elsewhere
	Policy  string // if set, the configuration is generated for it, in place of the shipped one
	Edits   []Edit
	// Bootstrap, if set, is the whole configuration. It must listen on Addr and Admin.
	Bootstrap []byte
}

// An Envoy is a running Envoy. Its Log holds the access log.
type Envoy struct {
	*Process
	Addr, Admin string

	opts    EnvoyOptions
	dir     string // of the listeners' file, if there is one
	updates int
}

// StartEnvoy runs the shipped envoy.yaml and waits until it is ready.
func StartEnvoy(opts EnvoyOptions) (*Envoy, error) {
	binary, err := EnvoyBinary(opts.Version)
	if err != nil {
		return nil, err
	}
	if opts.Parent != nil {
		opts.Addr, opts.Admin = opts.Parent.Addr, opts.Parent.Admin
	} else if err := allot(&opts.Addr, &opts.Admin); err != nil {
		return nil, err
	}
	e := &Envoy{Addr: opts.Addr, Admin: opts.Admin, opts: opts}
	config, err := e.bootstrap()
	if err != nil {
		return nil, fmt.Errorf("envoy.yaml: %w", err)
	}
	if opts.Flags == nil {
		opts.Flags = []string{"--disable-hot-restart"}
	}
	p, err := StartProcess(opts.Env, binary, append(opts.Flags, "--config-yaml", string(config), "--concurrency", strconv.Itoa(max(opts.Workers, 1)),
		"--log-level", "warn", "--component-log-level", "dynamic_modules:info", "--file-flush-interval-msec", "100")...)
	if err != nil {
		return nil, err
	}
	if err := p.AwaitReady(opts.Admin, "/ready"); err != nil {
		return nil, err
	}
	e.Process = p
	// The admin port can say "ready" before the worker listens.
	if err := Poll(e.checkListening); err != nil {
		p.Stop()
		return nil, err
	}
	if opts.Module != nil {
		opts.Module.Process = p
	}
	if bytes.Contains(config, []byte("DynamicModuleFilter")) || opts.Module != nil && opts.Discovery {
		return e, p.AwaitReady(opts.Module.Admin, "/readyz")
	}
	return e, nil
}

func (e *Envoy) bootstrap() ([]byte, error) {
	if e.opts.Bootstrap != nil {
		return e.opts.Bootstrap, nil
	}
	c, err := configure(e.opts)
	if err == nil && e.opts.Discovery {
		err = e.discover(c)
	}
	if err != nil {
		return nil, err
	}
	return protojson.Marshal(c.Bootstrap)
}

// Stop kills Envoy and waits for it.
func (e *Envoy) Stop() {
	e.Process.Stop()
	os.RemoveAll(e.dir)
}

func configure(opts EnvoyOptions) (*Config, error) {
	c, err := loadConfig(opts)
	if err != nil {
		return nil, err
	}
	if err := c.readdress(opts); err != nil {
		return nil, err
	}
	for _, edit := range opts.Edits {
		edit(c)
	}
	if opts.Processor == "" && opts.Module == nil {
		c.Filter = nil
	}
	return c, c.Pack()
}

func (e *Envoy) checkListening() error {
	n, err := e.Stat("listener_manager.workers_started")
	if err == nil && n == 0 {
		err = fmt.Errorf("envoy's worker has not started:\n%s", e.Log())
	}
	return err
}

// URL returns the address of the listener, without a path.
func (e *Envoy) URL() string { return "http://" + e.Addr }

// Stat returns a counter or gauge by its full name. An unknown name is an error.
func (e *Envoy) Stat(name string) (int, error) {
	page, err := get(e.Admin, "/stats?filter="+url.QueryEscape("^"+regexp.QuoteMeta(name)+"$"))
	if err != nil {
		return 0, err
	}
	value, ok := strings.CutPrefix(strings.TrimSpace(page), name+": ")
	if !ok {
		return 0, fmt.Errorf("envoy has no statistic %s", name)
	}
	return strconv.Atoi(value)
}

// Uncounted returns how many requests Envoy let through because the processor failed.
func (e *Envoy) Uncounted() (int, error) {
	if e.opts.Processor == "" {
		return 0, nil // there is no processor to fail
	}
	return e.Stat("http.ingress.ext_proc.failure_mode_allowed")
}

package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"

	"plimsoll/internal/policy"
)

type explainCommand struct {
	policyFlag
	URL        string   `arg:"" help:"A URL, or just a path."`
	Request    string   `short:"X" placeholder:"METHOD" help:"The method."`
	Header     []string `short:"H" sep:"none" placeholder:"'NAME: VALUE'" help:"A header. With Transfer-Encoding, the body's length is undeclared."`
	Data       *string  `short:"d" aliases:"data-binary" xor:"body" placeholder:"TEXT|@FILE" help:"A body to POST."`
	UploadFile string   `short:"T" xor:"body" placeholder:"FILE" help:"A file to PUT."`

	Source   netip.Addr        `placeholder:"IP" help:"The caller's address."`
	Identity string            `placeholder:"URI" help:"The caller's identity, from its certificate."`
	Route    string            `placeholder:"NAME" help:"The name of Envoy's route."`
	Claim    map[string]string `placeholder:"NAME=VALUE" help:"A claim of a verified JWT."`
}

// Validate is called by the parser, so that these count as wrong usage.
func (c *explainCommand) Validate() error {
	for _, line := range c.Header {
		if !strings.Contains(line, ":") {
			return fmt.Errorf("write the header %q as 'name: value'", line)
		}
	}
	return nil
}

func (c *explainCommand) Run() error {
	p, err := policy.Load(c.Policy)
	if err != nil {
		return err
	}
	req := &policy.Request{Address: c.Source.Unmap(), Identity: c.Identity, Route: c.Route}
	if err := c.addBody(req); err != nil {
		return err
	}
	host, path, err := splitURL(c.URL)
	if err != nil {
		return err
	}
	p.CopyHeader(req, []byte(":path"), []byte(path))
	for _, line := range c.Header {
		name, value, _ := strings.Cut(line, ":")
		name, value = strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(value)
		switch name {
		case "host":
			host = value
		case "transfer-encoding":
			req.HasBody, req.ContentLength = true, ""
		default:
			p.CopyHeader(req, []byte(name), []byte(value))
		}
	}
	p.CopyHeader(req, []byte(":authority"), []byte(host))
	for name, value := range c.Claim {
		req.AddClaim(name, value)
	}
	req.HasBody = req.HasBody || req.ContentLength != "" || req.Protocol() != policy.HTTP
	if req.HasBody {
		req.Method = cmp.Or(req.Method, http.MethodPost)
	}
	req.Method = cmp.Or(strings.ToUpper(c.Request), req.Method, http.MethodGet)
	return p.Explain(os.Stdout, req)
}

func (c *explainCommand) addBody(req *policy.Request) error {
	file := c.UploadFile
	if file != "" {
		req.Method = http.MethodPut
	} else if c.Data == nil {
		return nil
	} else if name, isFile := strings.CutPrefix(*c.Data, "@"); isFile {
		file = name
	} else {
		req.ContentLength = strconv.Itoa(len(*c.Data))
		return nil
	}
	info, err := os.Stat(file)
	if err == nil {
		req.ContentLength = strconv.FormatInt(info.Size(), 10)
	}
	return err
}

// splitURL leaves the path exactly as it was written, because its spelling can decide which rule applies.
func splitURL(target string) (host, path string, err error) {
	if strings.HasPrefix(target, "/") {
		return "", target, nil
	}
	if _, rest, ok := strings.Cut(target, "://"); ok {
		target = rest
	}
	end := strings.IndexAny(target+"/", "/?")
	u, err := url.Parse("//" + target[:end])
	if err != nil {
		return "", "", err
	}
	return u.Host, "/" + strings.TrimPrefix(target[end:], "/"), nil
}

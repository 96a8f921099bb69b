package policy

import (
	"errors"
	"net/url"
	"regexp"
)

// Fleet says where replicas meet.
type Fleet struct {
	URL, Name            string
	PasswordFile, CAFile string
	// Replicas is how many there are taken to be, until the store has said.
	Replicas int64
}

type storeURL string

// storeForm is a host with perhaps a database's number, or a Unix socket.
var storeForm = regexp.MustCompile(`^(?i:(valkey|redis)s?://[^/?]*(/\d*)?(\?.*)?|unix://.+)$`)

// UnmarshalText never quotes the URL in an error.
func (u *storeURL) UnmarshalText(t []byte) error {
	*u = storeURL(t)
	parsed, err := url.Parse(string(t))
	if err != nil || !storeForm.Match(t) {
		return errors.New("write a URL such as valkey://valkey:6379, or valkeys:// for TLS")
	}
	if password, _ := parsed.User.Password(); password != "" {
		return errors.New("put the password in a file, and name that in password_file")
	}
	return nil
}

var (
	tlsScheme   = regexp.MustCompile(`(?i)^(valkeys|rediss)://`)
	credentials = regexp.MustCompile(`(?s)(://).*(@)|(password=)[^&\s]*`)
)

// Redact is for text that an error quotes, where someone may have put a password in a URL.
func Redact(quoted string) string {
	return credentials.ReplaceAllString(quoted, "${1}${3}[hidden]${2}")
}

func (p *Policy) setFleet(r *reader, f fleetFile) {
	if r.has("fleet") && !r.has("fleet.url") {
		r.failf("fleet", "needs a url")
	}
	if !poolName.MatchString(string(f.Name)) {
		r.failf("fleet.name", "name a fleet with up to 63 letters, digits, dots, dashes and underscores")
	}
	if f.Replicas == 0 {
		r.failf("fleet.replicas", "must be at least 1")
	}
	if f.CAFile != "" && !tlsScheme.MatchString(string(f.URL)) {
		r.failf("fleet.ca_file", "has no effect without TLS; write valkeys:// in the url")
	}
	p.Fleet = Fleet{
		URL: string(f.URL), Name: string(f.Name), PasswordFile: string(f.PasswordFile), CAFile: string(f.CAFile), Replicas: int64(f.Replicas),
	}
	for _, pool := range p.Pools {
		switch at := "pools." + pool.Name; {
		case !pool.Shared:
		case !r.has("fleet"):
			r.failf(at+".shared", "needs a store to share through; add fleet.url")
		case pool.AdaptiveMin > 0:
			r.failf(at+".adaptive", "cannot go with shared, as each replica would measure the others' load as its own; keep one")
		case pool.TenantMax < 100:
			r.failf(at+".tenant_max", "cannot go with shared, as no replica knows what a tenant holds on the others; keep one")
		}
	}
}

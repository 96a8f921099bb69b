package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync/atomic"

	"google.golang.org/grpc/credentials"

	"plimsoll/internal/filewatch"
)

// keyring is the TLS material in force. A change applies to new connections.
type keyring struct {
	config atomic.Pointer[tls.Config]
	failed atomic.Bool // the files are bad, and older ones are in force
}

func (k *keyring) start(ctx context.Context, o Options, log *slog.Logger) (credentials.TransportCredentials, error) {
	paths := []string{o.TLSCert, o.TLSKey}
	if o.TLSCA != "" {
		paths = append(paths, o.TLSCA)
	}
	files := filewatch.Read(paths...)
	if err := k.load(files); err != nil {
		return nil, err
	}
	files.Watch(ctx, hangups(), func(changed filewatch.Reading) {
		err := k.load(changed)
		k.failed.Store(err != nil)
		if err != nil {
			log.Error("TLS files not reloaded; the old ones stay in force", "error", err)
		} else {
			log.Info("TLS files reloaded")
		}
	})
	return credentials.NewTLS(&tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return k.config.Load(), nil },
	}), nil
}

func (k *keyring) load(files filewatch.Reading) error {
	if files.Err != nil {
		return files.Err
	}
	const cert, key, ca = 0, 1, 2 // the order in which start lists the files
	pair, err := tls.X509KeyPair(files.Texts[cert], files.Texts[key])
	if err != nil {
		return fmt.Errorf("%s and %s: %w", files.Paths[cert], files.Paths[key], err)
	}
	// A resumed session would skip the check against a new CA.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true}
	if len(files.Texts) > ca {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(files.Texts[ca]) {
			return fmt.Errorf("%s: no certificate in PEM form", files.Paths[ca])
		}
	}
	k.config.Store(config)
	return nil
}

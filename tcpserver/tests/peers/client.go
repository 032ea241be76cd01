// Talks to an echoing server through crypto/tls: twice in each version, so that the second may resume.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile("ca.pem")))
	for _, version := range []uint16{tls.VersionTLS13, tls.VersionTLS12} {
		config := &tls.Config{
			RootCAs:            roots,
			ServerName:         "localhost",
			Certificates:       []tls.Certificate{must(tls.LoadX509KeyPair("client.pem", "client.key"))},
			NextProtos:         []string{"echo"},
			MaxVersion:         version,
			ClientSessionCache: tls.NewLRUClientSessionCache(1),
		}
		for round := 0; round < 2; round++ {
			connection := must(tls.Dial("tcp", "127.0.0.1:"+os.Args[1], config))
			must(connection.Write([]byte("ping")))
			answer := make([]byte, 4)
			must(io.ReadFull(connection, answer))
			state := connection.ConnectionState()
			fmt.Printf("%s %x %s %t\n", answer, state.Version, state.NegotiatedProtocol, state.DidResume)
			connection.Close()
		}
	}
}

package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"

	"golang.org/x/net/websocket"
)

// readSocket opens a WebSocket to the API with the pod's token, and prints what comes.
func readSocket(path string) error {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	root, rootErr := os.ReadFile(account + "ca.crt")
	token, tokenErr := os.ReadFile(account + "token")
	config, configErr := websocket.NewConfig("wss://"+os.Getenv("KUBERNETES_SERVICE_HOST")+path, "http://localhost")
	if err := errors.Join(rootErr, tokenErr, configErr); err != nil {
		return err
	}
	config.Protocol, config.TlsConfig = []string{"binary.k8s.io"}, &tls.Config{RootCAs: x509.NewCertPool()}
	config.TlsConfig.RootCAs.AppendCertsFromPEM(root)
	config.Header.Set("Authorization", "Bearer "+string(token))
	socket, err := websocket.DialConfig(config)
	if err != nil {
		return err
	}
	defer socket.Close()
	_, err = io.Copy(os.Stdout, socket)
	return err
}

package server

import (
	"context"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/pki"
)

// KubeconfigFile is the administrator's, in a server's data directory.
const KubeconfigFile = "kubeconfig"

// WriteKubeconfig gives the administrator a fresh certificate, for the server at HOST:PORT.
func WriteKubeconfig(ca *pki.Authority, path, name, address string) error {
	pair, err := ca.Issue(pki.Subject{Name: "proa-admin", Groups: []string{"system:masters"}, Stored: true})
	if err != nil {
		return err
	}
	cert, key, err := pki.EncodePEM(pair)
	if err != nil {
		return err
	}
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address, CertificateAuthorityData: ca.CertPEM()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: cert, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

// keepKubeconfig writes the server's own now, and again long before its certificate's year is out.
func (w *wiring) keepKubeconfig(address string) error {
	write := func() error {
		return WriteKubeconfig(w.ca, filepath.Join(w.Node.DataDir, KubeconfigFile), "proa", address)
	}
	w.Add("kubeconfig", func(ctx context.Context) error {
		for await.Pause(ctx, 30*24*time.Hour) {
			if err := write(); err != nil {
				w.Log.Warn("kubeconfig not renewed", "error", err)
			}
		}
		return nil
	})
	return write()
}

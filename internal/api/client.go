package api

import (
	"context"
	"errors"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/api/inprocess"
)

var errStopped = errors.New("the API server has stopped")

// ClientConfig returns the configuration of an in-process client that acts as
// the given user. It can be used before Run: requests wait for Ready.
func (s *Server) ClientConfig(name string, groups ...string) *rest.Config {
	return s.clientConfig(s.ready, name, groups...)
}

// ownConfig is for the informers and controllers that the server needs in order
// to become ready.
func (s *Server) ownConfig() *rest.Config {
	return s.clientConfig(s.wired, user.APIServerUser, user.SystemPrivilegedGroup)
}

func (s *Server) clientConfig(open <-chan struct{}, name string, groups ...string) *rest.Config {
	who := &user.DefaultInfo{Name: name, Groups: append(slices.Clone(groups), user.AllAuthenticated)}
	handler := func(ctx context.Context) (http.Handler, error) {
		select {
		case <-open:
		case <-s.stopped:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		select {
		case <-s.stopped:
			return nil, errStopped
		default:
			return s.handler, nil
		}
	}
	return &rest.Config{
		Host:           "http://in-process",
		Transport:      inprocess.Transport{User: who, Handler: handler},
		ContentConfig:  rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		UserAgent:      name, // and so the manager of the fields that it writes
		QPS:            -1,
		WarningHandler: rest.NoWarnings{},
	}
}

func newInformers(config *rest.Config) informers.SharedInformerFactory {
	dropManagedFields := func(obj any) (any, error) {
		if object, ok := obj.(metav1.Object); ok {
			object.SetManagedFields(nil)
		}
		return obj, nil
	}
	// An in-process configuration has nothing in it that could be refused.
	return informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(config), 0, informers.WithTransform(dropManagedFields))
}

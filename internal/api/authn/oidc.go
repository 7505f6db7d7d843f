package authn

import (
	"context"
	"fmt"
	"net"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"cluster.local/proa/internal/api/configfile"
	"cluster.local/proa/internal/api/token"
)

// Settings are what an AuthenticationConfiguration adds. The zero value adds nothing.
type Settings struct {
	// Issuers authenticates the tokens of the OIDC issuers.
	Issuers authenticator.Token
	Guests  *apiserver.AnonymousAuthConfig
}

// Load reads an AuthenticationConfiguration, unless the path is empty. The
// issuers are reached in the background, and retried until ctx ends.
func Load(ctx context.Context, path string) (Settings, error) {
	if path == "" {
		return Settings{}, nil
	}
	config, compiler, err := read(path)
	if err != nil {
		return Settings{}, err
	}
	var issuers []authenticator.Token
	for _, jwt := range config.JWT {
		options := oidc.Options{JWTAuthenticator: jwt, Compiler: compiler, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms(), EgressLookup: dialDirectly}
		if jwt.Issuer.CertificateAuthority != "" {
			options.CAContentProvider = bundle(jwt.Issuer.CertificateAuthority)
		}
		issuer, err := oidc.New(ctx, options)
		if err != nil {
			return Settings{}, fmt.Errorf("issuer %s in %s: %w", jwt.Issuer.URL, path, err)
		}
		issuers = append(issuers, issuer)
	}
	// The tokens have audiences of their own, and are good for this API alone.
	return Settings{authenticator.WrapAudienceAgnosticToken([]string{token.Issuer}, union.New(issuers...)), config.Anonymous}, nil
}

// Check is Load that reaches no issuer.
func Check(path string) (err error) {
	if path != "" {
		_, _, err = read(path)
	}
	return err
}

func read(path string) (*apiserver.AuthenticationConfiguration, cel.Compiler, error) {
	compiler := cel.NewDefaultCompiler()
	config, _, err := configfile.Read[*apiserver.AuthenticationConfiguration](path)
	if err == nil {
		err = validation.ValidateAuthenticationConfiguration(compiler, config, []string{token.Issuer}).ToAggregate()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the authentication configuration %s: %w", path, err)
	}
	return config, compiler, nil
}

// dialDirectly serves every egress selector: the server is on all their networks.
func dialDirectly(egressselector.NetworkContext) (utilnet.DialFunc, error) {
	return new(net.Dialer).DialContext, nil
}

type bundle string

func (b bundle) CurrentCABundleContent() []byte { return []byte(b) }

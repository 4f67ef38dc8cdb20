package identity

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"k8s.io/apimachinery/pkg/util/validation"

	"fairlead/pkg/model"
)

// checkAccount keeps names from changing the shape of a SPIFFE ID or of a token's subject.
func checkAccount(namespace, serviceAccount string) error {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("%q is not a valid namespace name", namespace)
	}
	if len(validation.IsDNS1123Subdomain(serviceAccount)) > 0 {
		return fmt.Errorf("%q is not a valid service account name", serviceAccount)
	}
	return nil
}

func spiffeURI(id model.Identity) (*url.URL, error) {
	if err := checkAccount(id.Namespace, id.ServiceAccount); err != nil {
		return nil, err
	}
	parsed, err := spiffeid.FromString(id.String())
	if err != nil || parsed.TrustDomain().Name() != id.TrustDomain {
		return nil, fmt.Errorf("%q is not a valid trust domain", id.TrustDomain)
	}
	return parsed.URL(), nil
}

func certificateIdentity(leaf *x509.Certificate) (model.Identity, error) {
	if leaf.IsCA || len(leaf.URIs) != 1 {
		return model.Identity{}, errors.New("it is not a workload's certificate with one SPIFFE ID")
	}
	id, err := spiffeid.FromURI(leaf.URIs[0])
	if err != nil {
		return model.Identity{}, fmt.Errorf("its SPIFFE ID is malformed: %w", err)
	}
	account, prefixed := strings.CutPrefix(id.Path(), "/ns/")
	namespace, serviceAccount, _ := strings.Cut(account, "/sa/")
	if !prefixed || checkAccount(namespace, serviceAccount) != nil {
		return model.Identity{}, fmt.Errorf("%s does not name a namespace and a service account", id)
	}
	return model.Identity{TrustDomain: id.TrustDomain().Name(), Namespace: namespace, ServiceAccount: serviceAccount}, nil
}

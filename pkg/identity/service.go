package identity

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	securityapi "istio.io/api/security/v1alpha1"

	"fairlead/pkg/identity/keypair"
)

const maxCSRBytes = 64 << 10

// CertificateService is Istio's CA service. It signs for the callers that its authenticator accepts,
// with that authenticator's authority.
type CertificateService struct {
	securityapi.UnimplementedIstioCertificateServiceServer
	Authenticator *Authenticator
}

// CreateCertificate certifies that the key in the request belongs to the caller. Names in the CSR are ignored.
func (s *CertificateService) CreateCertificate(
	ctx context.Context, request *securityapi.IstioCertificateRequest,
) (*securityapi.IstioCertificateResponse, error) {
	current := s.Authenticator.Authority.current.Load()
	if current == nil {
		return nil, status.Error(codes.Unavailable, errNotLoaded.Error())
	}
	caller, err := s.Authenticator.Authenticate(ctx)
	if err != nil {
		return nil, err
	}
	if request.GetMetadata().GetFields()["ImpersonatedIdentity"].GetStringValue() != "" {
		return nil, status.Errorf(codes.PermissionDenied, "%s may not ask for the certificate of another identity", caller.Identity)
	}
	key, err := requestedKey(request.GetCsr())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "csr: %v", err)
	}
	names, err := workloadNames(caller.Identity)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	// Bounded before it is multiplied, which could overflow.
	seconds := min(max(request.GetValidityDuration(), 0), int64(MaxLifetime/time.Second))
	chain, err := current.signer.sign(names, key, time.Duration(seconds)*time.Second)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}

	// One certificate an element, but for the last, which the agent takes as all the roots.
	response := &securityapi.IstioCertificateResponse{}
	for _, certificate := range chain {
		response.CertChain = append(response.CertChain, keypair.EncodeCertificates(certificate))
	}
	response.CertChain = append(response.CertChain, current.rootsPEM)
	return response, nil
}

// requestedKey returns the public key of a CSR whose author holds the private key.
func requestedKey(text string) (crypto.PublicKey, error) {
	if len(text) > maxCSRBytes {
		return nil, fmt.Errorf("larger than the limit of %d bytes", maxCSRBytes)
	}
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("not in PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, errors.New("not a valid PKCS #10 request")
	}
	if err := keypair.CheckPublicKey(csr.PublicKey); err != nil {
		return nil, err
	}
	if err := csr.CheckSignature(); err != nil {
		return nil, fmt.Errorf("bad signature: %w", err)
	}
	return csr.PublicKey, nil
}

package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/validation"
)

// gatewayLabel marks a workload as a shared gateway. Istio's charts put it on every gateway.
const gatewayLabel = "istio"

var clientCertificates = map[networking.ServerTLSSettings_TLSmode]model.ClientCertificate{
	networking.ServerTLSSettings_MUTUAL:          model.RequiredClientCertificate,
	networking.ServerTLSSettings_OPTIONAL_MUTUAL: model.OptionalClientCertificate,
}

var tlsVersions = map[networking.ServerTLSSettings_TLSProtocol]model.TLSVersion{
	networking.ServerTLSSettings_TLSV1_0: 10, networking.ServerTLSSettings_TLSV1_1: 11,
	networking.ServerTLSSettings_TLSV1_2: 12, networking.ServerTLSSettings_TLSV1_3: 13,
}

// serverTLS returns the TLS that a server terminates. It is absent if there is none, or it cannot be used.
func (b *gatewayBuilder) serverTLS(s server) model.Optional[model.ServerTLS] {
	if s.GetTls().GetMode() == networking.ServerTLSSettings_AUTO_PASSTHROUGH {
		b.warn(b.v.Reader, s.gateway.Ref, s.path+".tls.mode", "is taken as PASSTHROUGH, so only what a VirtualService routes gets through")
	}
	if s.traffic == passedTLS {
		return model.Optional[model.ServerTLS]{}
	}
	tls, err := b.terminate(s)
	if err != nil {
		b.warn(b.v.Reader, s.gateway.Ref, s.path+".tls", "some gateways refuse connections: %v", err)
	}
	return model.Optional[model.ServerTLS]{Value: tls, Set: err == nil}
}

func (b *gatewayBuilder) terminate(s server) (model.ServerTLS, error) {
	spec := s.GetTls()
	if spec.GetMode() == networking.ServerTLSSettings_ISTIO_MUTUAL {
		if b.v.scope.Traits.Credentials == model.NoCredentials {
			return model.ServerTLS{}, errors.New("a gateway that is connected without TLS has no certificate for ISTIO_MUTUAL")
		}
		tls := b.meshServerTLS(b.v.Reader)
		tls.Peers = cmp.Or(model.ListOf(spec.GetSubjectAltNames()...), tls.Peers)
		return tls, nil
	}
	if len(spec.GetCredentialNames())+len(spec.GetTlsCertificates()) > 0 || spec.GetCaCertCredentialName() != "" {
		return model.ServerTLS{}, errors.New("only credentialName and single certificate files are supported")
	}
	tls := model.ServerTLS{
		Mode: model.OwnTLS, ClientCertificate: clientCertificates[spec.GetMode()],
		Material: model.Material{Secret: spec.GetCredentialName()},
		Parameters: model.TLSParameters{
			MinVersion: tlsVersions[spec.GetMinProtocolVersion()], MaxVersion: tlsVersions[spec.GetMaxProtocolVersion()],
			CipherSuites: model.ListOf(validation.UsableCipherSuites(spec.GetCipherSuites())...),
		},
	}
	if tls.ClientCertificate != model.NoClientCertificate {
		tls.Peers = model.ListOf(spec.GetSubjectAltNames()...)
		tls.KeyPins, tls.CertificatePins = model.ListOf(spec.GetVerifyCertificateSpki()...), model.ListOf(spec.GetVerifyCertificateHash()...)
	}
	if tls.Material.Secret == "" {
		tls.Material = model.Material{
			CertificateFile: spec.GetServerCertificate(), KeyFile: spec.GetPrivateKey(),
			RootsFile: spec.GetCaCertificates(), RevocationsFile: spec.GetCaCrl(),
		}
		if file := b.v.scope.Traits.MissingFile(tls.Material); file != "" {
			return tls, errors.New("they were not started with --tls-file " + file)
		}
		return tls, nil
	}
	return tls, b.addSecrets(s, tls)
}

// addSecrets gives the gateway the material in a Secret of its own namespace, if it is entitled to it.
func (b *gatewayBuilder) addSecrets(s server, tls model.ServerTLS) error {
	namespace, account, name := b.workload.namespace, b.workload.account, tls.Material.Secret
	if account == "" {
		return errors.New("a gateway that is connected without TLS is given no Secrets")
	}
	selector := maps.Clone(s.gateway.Spec.GetSelector())
	if s.gateway.Namespace != namespace && len(selector) > 0 {
		// Otherwise a Gateway anywhere could single out any workload of this namespace for its Secrets.
		if selector[gatewayLabel] = b.v.label(gatewayLabel); selector[gatewayLabel] == "" {
			return fmt.Errorf("a workload in %s gets Secrets for a Gateway of another namespace only if it has the label %q", namespace, gatewayLabel)
		}
	}
	// Any proxy can claim the labels that a Gateway selects.
	if !b.registry.Vouches(b.v.Reader, namespace, account, model.LabelsOf(selector)) {
		return fmt.Errorf("service account %s/%s is given no Secrets, as the selector matches no Pod, WorkloadEntry or WorkloadGroup of it",
			namespace, account)
	}

	own := b.store.Secrets.Get(b.v.Reader, object.Secret.Ref(namespace, name))
	trust := own
	if tls.ClientCertificate != model.NoClientCertificate {
		// As in Istio, a Secret with this suffix has the roots, if it exists.
		if separate := b.store.Secrets.Get(b.v.Reader, object.Secret.Ref(namespace, name+"-cacert")); separate == nil || separate.Exists {
			trust = separate
		}
	}
	switch {
	case own == nil || trust == nil:
		// The listener may name them already. Envoy keeps the old one serving until they arrive.
		b.loading = true
		return nil
	case own.Key == "":
		return fmt.Errorf("the Secret %s/%s: %s", namespace, name, own.KeyFault)
	case tls.ClientCertificate == model.NoClientCertificate:
	case trust.TrustFault != "":
		return fmt.Errorf("the roots of Secret %s/%s: %s", namespace, name, trust.TrustFault)
	default:
		b.secrets[model.TrustSecretName(name)] = model.Secret{Name: model.TrustSecretName(name), Roots: trust.Roots, Revocations: trust.Revocations}
	}
	if own.KeyFault != "" {
		b.warn(b.v.Reader, s.gateway.Ref, s.path+".tls", "the last good certificate of Secret %s/%s is served: %s", namespace, name, own.KeyFault)
	}
	b.secrets[model.SecretName(name)] = model.Secret{Name: model.SecretName(name), Chain: own.Chain, Key: own.Key}
	return nil
}

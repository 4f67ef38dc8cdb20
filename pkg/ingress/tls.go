package ingress

import (
	"errors"
	"fmt"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/store"
)

// termination is what the Ingresses of exactly one host say of its TLS.
type termination struct {
	// owner has the certificate. Its spec is nil if no Ingress lists the host under tls.
	owner       member
	certificate certificate
	// special says that the host's connections are not fit for other hosts: they are checked, or passed through.
	special bool
}

func (c *Converter) findTermination(r incremental.Reader, key hostKey) (t termination) {
	members := c.members(r, key.classes, c.byHost.Get(r, key.host))
	for _, m := range members {
		for _, own := range m.certificates.Items() {
			switch {
			case own.host != key.host || m.canary.Set:
			case t.owner.spec == nil || t.certificate.secret == "":
				t.owner, t.certificate = m, own
			case own.secret != "" && (own.secret != t.certificate.secret || m.Namespace != t.owner.Namespace):
				c.warn(r, m.Ref, own.field, "%s has its certificate from %s, which is older", key.host, t.owner.Ref)
			}
		}
	}
	s := newSite(key.host, members)
	t.special = s.clients.spec != nil || s.passthrough.spec != nil
	return t
}

// terminationOf returns the TLS of a host. Inherited says that a wider host's chain serves it just as well.
func (b *builder) terminationOf(host model.Host) (t termination, inherited bool) {
	hosts := covering(host)
	t = b.covers.Get(b.r, hostKey{b.gateway.classes, host})
	if t.certificate.secret != "" && !t.certificate.implied {
		return t, false
	}
	shadowed := false
	for _, wider := range hosts[1:] {
		cover := b.covers.Get(b.r, hostKey{b.gateway.classes, wider})
		shadowed = shadowed || cover.special
		switch {
		case cover.owner.spec == nil:
		case cover.certificate.secret == "":
			shadowed = true
		case t.certificate.secret == "":
			return cover, !shadowed
		default:
			return t, !shadowed && cover.owner.Namespace == t.owner.Namespace && cover.certificate.secret == t.certificate.secret
		}
	}
	return t, false
}

// serverTLS reports false if the host must refuse TLS.
func (b *builder) serverTLS(host model.Host, t termination, clients member) (_ model.ServerTLS, usable bool) {
	tls := model.ServerTLS{Mode: model.OwnTLS}
	err := errors.New("it names no Secret, and no wider host has one")
	if t.certificate.secret != "" {
		tls.Material.Secret, err = b.useCertificate(t.owner, t.certificate.secret)
	}
	if err != nil {
		b.warn(b.r, t.owner.Ref, t.certificate.field, "%s refuses TLS: %v", t.certificate.host, err)
		return tls, false
	}
	if clients.spec != nil {
		tls.ClientCertificate, tls.Material.MaxChain = clients.clients.demand, clients.clients.intermediates+1
		if tls.Material.TrustSecret, err = b.useRoots(clients, clients.clients.secret); err != nil {
			b.warn(b.r, clients.Ref, annotationField(nginxPrefix+"auth-tls-secret"), "%s refuses TLS: %v", host, err)
			return tls, false
		}
	}
	return tls, true
}

// secret reads a Secret in an Ingress's namespace. It returns neither it nor an error while it is being loaded.
func (b *builder) secret(m member, name string) (*store.Secret, error) {
	if !b.gateway.trusted.Has(m.class) {
		return nil, fmt.Errorf("some gateways are given no Secrets: one must connect over TLS, in the namespace %s, "+
			"as the service account of a Pod, WorkloadEntry or WorkloadGroup that has the class's labels", m.class.service.Namespace)
	}
	ref := object.Secret.Ref(m.Namespace, name)
	secret := b.store.Secrets.Get(b.r, ref)
	if secret != nil && !secret.Exists {
		return nil, fmt.Errorf("%s: %s", ref, secret.KeyFault)
	}
	b.loading = b.loading || secret == nil
	return secret, nil
}

// useCertificate gives the gateway a Secret's certificate, and returns its name there. A chain may use that
// before the Secret has been read: Envoy keeps the old listener until it arrives.
func (b *builder) useCertificate(m member, name string) (string, error) {
	qualified := m.Namespace + "/" + name
	secret, err := b.secret(m, name)
	switch {
	case secret == nil:
	case secret.Key == "":
		err = fmt.Errorf("%s: %s", object.Secret.Ref(m.Namespace, name), secret.KeyFault)
	default:
		if secret.KeyFault != "" {
			b.warn(b.r, m.Ref, "", "the last good certificate of %s is served: %s", object.Secret.Ref(m.Namespace, name), secret.KeyFault)
		}
		b.secrets[model.SecretName(qualified)] = model.Secret{Name: model.SecretName(qualified), Chain: secret.Chain, Key: secret.Key}
	}
	return qualified, err
}

// useRoots is useCertificate for a Secret's roots.
func (b *builder) useRoots(m member, name string) (string, error) {
	qualified := m.Namespace + "/" + name + "/roots" // It must not clash with the certificate of a Secret called <name>-cacert.
	secret, err := b.secret(m, name)
	switch {
	case secret == nil:
	case secret.TrustFault != "":
		err = fmt.Errorf("the roots in %s: %s", object.Secret.Ref(m.Namespace, name), secret.TrustFault)
	default:
		sent := model.TrustSecretName(qualified)
		b.secrets[sent] = model.Secret{Name: sent, Roots: secret.Roots, Revocations: secret.Revocations}
	}
	return qualified, err
}

// Package identity says who is calling, and gives each workload the means to prove who it is.
//
// An [Authority] signs certificates with the key in a Secret. An [Authenticator] turns a call's
// client certificate or token into a [Caller]. [CertificateService] joins the two for Istio's agent,
// and [Enroll] is its client for a machine that has no agent.
package identity

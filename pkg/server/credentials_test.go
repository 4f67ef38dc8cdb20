package server

import (
	"testing"
	"time"

	"fairlead/pkg/model"
	"fairlead/test/rig"
)

func TestAChangeOfAuthorityWhileAStreamStartsIsNotMissed(t *testing.T) {
	t.Parallel()
	r := startReplica(t, nil)
	id := model.Identity{TrustDomain: "cluster.local", Namespace: "shop", ServiceAccount: "cart"}
	first, err := r.credentials.issue(id)
	rig.Check(t, err)
	r.credentials.authorityChanged()
	delivered := make(chan []model.Secret, 1)
	defer r.credentials.rotate(id, first, func(secrets []model.Secret) { delivered <- secrets }, func(err error) { t.Error(err) })()
	select {
	case secrets := <-delivered:
		if secrets[0].Chain == first.secrets[0].Chain {
			t.Error("the same certificate came again")
		}
	case <-time.After(rig.Patience):
		t.Error("the proxy keeps the roots from before the change")
	}
}

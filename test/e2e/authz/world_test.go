package authz_test

import "testing"

func TestEnforcement(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	t.Run("rules", w.testRules)
	t.Run("targets", w.testTargets)
	t.Run("dry run and audit", w.testDryRun)
	t.Run("tokens", w.testTokens)
	t.Run("claims", w.testClaims)
	t.Run("remote keys", w.testRemoteKeys)
	t.Run("authorizers", w.testAuthorizers)
}

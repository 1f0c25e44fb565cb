//go:build ops

package nodetest

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// testProxy runs examples/proxy, in which kubectl knows only its in-cluster config.
func testProxy(t *testing.T, n *node) {
	kubectl := func(args string) string { return output(t, n.command("kubectl", strings.Fields(args)...)) }
	awaitLine := func(pattern string) (log string) {
		n.await(t, "the line "+pattern, func(context.Context) error {
			said, _ := n.command("kubectl", "-n", "reader", "logs", "deployment/reader", "-c", "kubectl").CombinedOutput()
			if log = string(said); !regexp.MustCompile(pattern).MatchString(log) {
				return errors.New(log)
			}
			return nil
		})
		return log
	}
	kubectl("apply -k ../../examples/proxy")
	awaitLine(`ADDED +reader +tenantry-proxy`)

	kubectl("create namespace late")
	kubectl("-n late create configmap settings")
	kubectl("-n late create rolebinding reader --clusterrole reader --serviceaccount reader:reader")
	kubectl("label namespace late example.com/tenant=true")
	awaitLine(`ADDED +late +settings`)
	kubectl("label namespace late example.com/tenant-")
	assert.NotContains(t, awaitLine(`DELETED +late +settings`), "kube-system")
	kubectl("-n late get configmap settings")
	kubectl("-n reader delete deployment reader")
}

package opstest

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	policies = "networkpolicies.networking.k8s.io"
	bindings = "rolebindings.rbac.authorization.k8s.io"
)

var exampleResources = []string{"resourcequotas", "limitranges", "secrets", "configmaps", "serviceaccounts", "deployments.apps", policies, bindings}

// The jobs follow each other on the tenants shop, blog and wiki.
func TestTheExampleDoesAPlatformTeamsJobs(t *testing.T) {
	p := newPlatform(t)
	p.createNamespaces(map[string]string{tenantLabel: "true", "team": "web"}, "shop", "blog", "wiki")
	for _, job := range []struct {
		name string
		do   func(*platform)
	}{
		{"take over what is there", takeOver},
		{"quotas by tier", quotasByTier},
		{"values from the Namespace", valuesFromTheNamespace},
		{"copy a Secret", copyASecret},
		{"Pod Security labels", podSecurityLabels},
		{"a script and an autoscaler", scriptAndAutoscaler},
		{"canaries", canaries},
		{"review and roll out", reviewAndRollOut},
		{"leave", leave},
		{"show no Secret", showNoSecret},
		{"uninstall", uninstall},
	} {
		t.Log(job.name)
		job.do(p)
	}
}

func takeOver(p *platform) {
	const policy = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nspec: {podSelector: {}, policyTypes: [Ingress, Egress], egress: [{}]}\n"
	theirs, restored := p.object(policies, "shop", "same-namespace"), p.object(policies, "blog", "same-namespace")
	theirs.write(types.ApplyYAMLPatchType, policy)
	restored.write(types.ApplyYAMLPatchType, policy+"metadata: {labels: {tenantry.io/owner: platform, tenantry.io/tenant: blog}}")
	restored.patch("metadata: {managedFields: [{}]}")
	uids := []string{theirs.uid(), restored.uid()}
	for _, tenant := range []string{"shop", "blog", "wiki"} {
		p.object("serviceaccounts", tenant, "default").await("default", "metadata", "name")
	}
	p.object("serviceaccounts", "wiki", "default").patch("imagePullSecrets: [{name: theirs}]")

	d := p.diff()
	assert.Equal(p, []int{3*6 - 2, 3*2 + 2, 0}, []int{d.Create, d.Update, d.Problems}, "%s", d.Groups)
	assert.Zero(p, p.requests.Count(apirecord.Request.IsWrite, func(r apirecord.Request) bool { return !r.DryRun }))
	p.start()
	p.awaitMatch()
	after := []string{theirs.uid(), restored.uid()}
	assert.Equal(p, uids, after)
	for _, o := range []object{theirs, restored} {
		assert.Equal(p, "map[ingress:[map[from:[map[podSelector:map[]]]]] podSelector:map[] policyTypes:[Ingress]]", o.field("spec"))
	}
}

func quotasByTier(p *platform) {
	quota := p.object("resourcequotas", "shop", "compute")
	uid := quota.uid()
	assert.Equal(p, "map[pods:20 requests.cpu:4]", quota.field("spec", "hard"))
	p.namespace("shop").patch("metadata: {labels: {tier: large}}")
	quota.await("map[pods:200 requests.cpu:32]", "spec", "hard")
	assert.Equal(p, uid, quota.uid())

	stdout, _ := p.tenantry(0, "explain", "shop")
	assert.Regexp(p, `ResourceQuota compute +\S*quota.yaml:2 +skipped +- +a later manifest wins: \S*quota.yaml:11\n`, stdout)
	assert.Regexp(p, `ResourceQuota compute +\S*quota.yaml:11 +ok +deleted `, stdout)
	assert.Regexp(p, `LimitRange defaults .* skipped .*"ring=canary", does not match`, stdout)
	assert.Regexp(p, `Namespace shop +\S*pod-security.yaml:1 +ok +put back `, stdout)
	assert.Contains(p, output(p.T, tool(p.T, binary, "explain", "shop", "--kubeconfig", p.account)), "Add --config to list its objects")
}

func valuesFromTheNamespace(p *platform) {
	binding := p.object(bindings, "blog", "team")
	p.namespace("blog").patch(`metadata: {annotations: {example.com/max-pods: "75"}}`)
	p.object("resourcequotas", "blog", "compute").await("pods:75", "spec", "hard")

	p.namespace("blog").patch("metadata: {labels: {team: null}}")
	p.namespace("blog").await(`no label "team"`, "status")
	stdout, _ := p.tenantry(0, "explain", "blog")
	assert.Regexp(p, `RoleBinding team +\S*access.yaml:1 +failing .*no label "team"`, stdout)
	assert.Equal(p, 1, p.diff().Problems)
	assert.Contains(p, binding.field("subjects"), "name:web")

	p.namespace("blog").patch(`metadata: {labels: {team: "007"}}`)
	binding.await("name:007", "subjects")
}

func encodedConfig(password string) string {
	return base64.StdEncoding.EncodeToString(dockerConfig(password))
}

func copyASecret(p *platform) {
	copied := p.object("secrets", "blog", "regcred")
	assert.Equal(p, "kubernetes.io/dockerconfigjson", copied.field("type"))
	assert.Equal(p, "[map[name:regcred]]", p.object("serviceaccounts", "blog", "default").field("imagePullSecrets"))
	assert.Equal(p, "[map[name:theirs] map[name:regcred]]", p.object("serviceaccounts", "wiki", "default").field("imagePullSecrets"))
	p.setSource(passwordStem + "-2")
	copied.await(encodedConfig(passwordStem+"-2"), "data")

	p.object("secrets", "platform", "regcred").remove()
	p.namespace("blog").await("source platform/regcred: it does not exist", "status")
	assert.Contains(p, copied.field("data"), encodedConfig(passwordStem+"-2"))
	p.setSource(passwordStem + "-2")
	p.namespace("blog").await("reason:Active", "status")
}

func podSecurityLabels(p *platform) {
	const enforce = "pod-security.kubernetes.io/enforce"
	p.namespace("blog").patch("metadata: {labels: {" + enforce + ": privileged}}")
	p.namespace("blog").await("baseline", "metadata", "labels", enforce)

	p.edit("pod-security.yaml", enforce, "tier")
	_, stderr := p.tenantry(2, "diff")
	assert.Regexp(p, `pod-security.yaml:7: .*would feed back`, stderr)
	p.edit("pod-security.yaml", "tier", enforce)
}

func scriptAndAutoscaler(p *platform) {
	p.object("configmaps", "shop", "worker-script").await(`"$(hostname) is up at $(date)"`, "data")
	worker := p.object("deployments.apps", "shop", "worker")
	worker.await("replicas:1", "spec")
	worker.patch("spec: {replicas: 7, template: {spec: {securityContext: {runAsNonRoot: false}}}}")
	worker.await("runAsNonRoot:true", "spec")
	assert.Equal(p, "7", worker.field("spec", "replicas"))
}

func canaries(p *platform) {
	limits := p.object("limitranges", "blog", "defaults")
	p.namespace("blog").patch("metadata: {labels: {ring: canary}}")
	limits.await("cpu:50m", "spec")
	assert.Contains(p, p.object("limitranges", "shop", "defaults").field("spec"), "cpu:100m")
	p.namespace("blog").patch("metadata: {labels: {ring: null}}")
	limits.await("cpu:100m", "spec")
}

func reviewAndRollOut(p *platform) {
	p.edit("limits.yaml", "100m", "50m") // the canaries' version goes to all
	p.edit("access.yaml", "name: edit", "name: view")
	p.edit("worker.yaml", "name: worker-script\n", "name: worker-commands\n")
	p.edit("worker.yaml", "{name: worker-script}", "{name: worker-commands}")
	d := p.diff()
	assert.Equal(p, []int{1, 4, 3, 1, 0, 0, 0}, []int{d.Create, d.Update, d.Recreate, d.Delete, d.Release, d.Held, d.Problems}, "%s", d.Groups)
	stdout, _ := p.tenantry(1, "diff")
	assert.Regexp(p, `update LimitRange defaults in 3 namespaces: blog, shop, wiki\n.*\n +fields: +spec.limits\[0\].defaultRequest.cpu: "100m" -> "50m"\n`, stdout)

	p.stop()
	p.helmUpgrade()
	p.start()
	p.awaitMatch()
	assert.Contains(p, p.object("limitranges", "shop", "defaults").field("spec"), "cpu:50m")
	assert.Equal(p, "view", p.object(bindings, "wiki", "team").field("roleRef", "name"))
	assert.Contains(p, p.object("configmaps", "shop", "worker-script").field(), "not found")
	assert.Equal(p, "7", p.object("deployments.apps", "shop", "worker").field("spec", "replicas"))
}

func leave(p *platform) {
	p.namespace("wiki").patch("metadata: {labels: {" + tenantLabel + ": null}}")
	p.namespace("wiki").await("<nil>", "status", "conditions")
	p.awaitMatch()
	assert.Equal(p, []string{"configmaps wiki/billing", "serviceaccounts wiki/default"}, inventory(p, "wiki"))
	assert.Equal(p, "[map[name:theirs]]", p.object("serviceaccounts", "wiki", "default").field("imagePullSecrets"))
	assert.Equal(p, "map[kubernetes.io/metadata.name:wiki team:web]", p.namespace("wiki").field("metadata", "labels"))
}

func inventory(p *platform, namespaces ...string) (names []string) {
	for _, resource := range exampleResources {
		for _, namespace := range namespaces {
			for _, o := range p.list(resource, namespace) {
				names = append(names, resource+" "+namespace+"/"+o.GetName())
			}
		}
	}
	return names
}

// showNoSecret has the server quote a Secret in a refusal.
func showNoSecret(p *platform) {
	const (
		group  = ".admissionregistration.k8s.io"
		header = "apiVersion: admissionregistration.k8s.io/v1\nkind: "
	)
	p.object("validatingadmissionpolicies"+group, "", "quote").write(types.ApplyYAMLPatchType, header+`ValidatingAdmissionPolicy
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]}
  validations: [{expression: "request.namespace != 'blog'", messageExpression: "'refused ' + object.data['.dockerconfigjson']"}]`)
	binding := p.object("validatingadmissionpolicybindings"+group, "", "quote")
	binding.write(types.ApplyYAMLPatchType, header+"ValidatingAdmissionPolicyBinding\nspec: {policyName: quote, validationActions: [Deny]}")
	refuses := func() bool {
		_, err := p.resourceIn("secrets", "blog").Patch(p.Context(), "regcred", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), encodedConfig(passwordStem+"-2"))
	}
	clustertest.Eventually(p.T, "the policy quotes the Secret", refuses)
	p.setSource(passwordStem + "-3")
	p.namespace("blog").await("refused (hidden)", "status")
	clustertest.Eventually(p.T, "an Event has the refusal", func() bool { return strings.Contains(fmt.Sprint(p.list("events", "default")), "refused (hidden)") })
	stdout, _ := p.tenantry(1, "diff")
	assert.Contains(p, stdout, "data..dockerconfigjson")
	p.diff()
	p.tenantry(0, "explain", "blog")

	public := fmt.Sprint(p.transcript, p.list("namespaces", ""), p.list("events", "default"), p.list("configmaps", home))
	for _, path := range p.logs {
		text, err := os.ReadFile(filepath.Clean(path))
		require.NoError(p, err)
		public += string(text)
	}
	assert.NotContains(p, public, passwordStem)
	assert.NotContains(p, public, encodedConfig(passwordStem)[:32])
	binding.remove()
	p.awaitMatch()
}

func uninstall(p *platform) {
	tenants := []string{"shop", "blog", "wiki"}
	before := inventory(p, tenants...)
	_, stderr := p.tenantry(1, "uninstall")
	assert.Contains(p, stderr, "still runs")
	p.stop()
	stdout, _ := p.tenantry(0, "uninstall")
	assert.Contains(p, stdout, "Removed the condition of platform from 2 namespaces, and 17 Leases.")

	assert.Equal(p, before, inventory(p, tenants...))
	assert.Equal(p, "[map[name:regcred]]", p.object("serviceaccounts", "shop", "default").field("imagePullSecrets"))
	assert.Equal(p, "baseline", p.namespace("shop").field("metadata", "labels", "pod-security.kubernetes.io/enforce"))
	assert.Empty(p, p.list("leases.coordination.k8s.io", home))
	assert.Contains(p, p.object("configmaps", home, "platform-provisioned-kinds").field(), "not found")
	for _, tenant := range tenants {
		assert.NotRegexp(p, `tenantry\.io|manager:platform`, p.namespace(tenant).field())
		for _, resource := range exampleResources {
			marks := `tenantry\.io|manager:platform`
			if tenant == "wiki" && resource == "serviceaccounts" {
				marks = `tenantry\.io` // the list that its leave left to others still has our field manager
			}
			assert.NotRegexp(p, marks, fmt.Sprint(p.list(resource, tenant)))
		}
	}

	p.requests.Reset()
	stdout, _ = p.tenantry(0, "uninstall")
	assert.Contains(p, stdout, "Nothing of platform was found")
	assert.Zero(p, p.requests.Count(apirecord.Request.IsWrite))
}

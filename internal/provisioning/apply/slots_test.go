package apply

import (
	"fmt"
	"strings"
)

const (
	addFinalizer    = `metadata: {finalizers: [example.com/cleanup]}`
	removeFinalizer = `metadata: {finalizers: null}`
	stripLabel      = `metadata: {labels: {tenantry.io/owner: null}}`
	addLabel        = `metadata: {labels: {theirs: x}}`
	addKey          = `data: {theirs: eA==}`
	mayRecreate     = `, annotations: {tenantry.io/recreate: "true"}`
	mayNotRecreate  = `, annotations: {tenantry.io/recreate: "false"}`
	keep            = `, annotations: {tenantry.io/keep: "true"}`
	adoptToDiscard  = `, annotations: {tenantry.io/adopt: "true", tenantry.io/keep: "false"}`
	adopt           = `, annotations: {tenantry.io/adopt: "true"}`
	adoptExactly    = `, annotations: {tenantry.io/adopt: "true", tenantry.io/mode: exact}`
	exact           = `, annotations: {tenantry.io/mode: exact}`
	patch           = `, annotations: {tenantry.io/mode: patch}`
	once            = `, annotations: {tenantry.io/mode: once}`
	onceToDiscard   = `, annotations: {tenantry.io/mode: once, tenantry.io/keep: "false"}`
	ifLarge         = `, annotations: {tenantry.io/when: tier=large}`
	copied          = `, annotations: {tenantry.io/copy-from: platform/a}`
	ignoreReplicas  = `, annotations: {tenantry.io/ignore: spec.replicas}`
)

// sources are the contents that a copy's source goes through.
var sources = []map[string]any{
	{"data": map[string]any{"x": "MQ=="}}, {"data": map[string]any{"x": "Mg=="}}, {"data": map[string]any{"y": "Mg=="}}, nil,
}

// A slot is one place in a config: the manifests that may stand there, and the merge
// patches with which others edit the object. A new annotation needs one more manifest.
type slot struct {
	apiVersion string
	manifests  []string // each begins inside metadata, with the name; " | " parts several of one object
	edits      []string
}

var slots = map[string]slot{
	"ConfigMap": {"v1",
		[]string{
			`a}, data: {x: "1", z: "2"}`, `a}, data: {x: "2"}`, `b}, data: {x: "1"}`,
			`a` + keep + `}, data: {x: "1"}`, `a` + adopt + `}, data: {x: "3"}`, `a` + adoptExactly + `}, data: {z: "3"}`, `a` + patch + `}, data: {p: "1"}`,
			`a` + patch + `}, data: {x: patched, p: "2"}`, `a` + adopt + `}, data: {x: "1", z: "2"}`, `a` + adoptToDiscard + `}, data: {x: "1"}`,
			`"$(label:team)"}, data: {x: "$(annotation:note:-none)"}`, `a` + ifLarge + `}, data: {x: "$(annotation:note)"}`,
			`a, annotations: {tenantry.io/expand: "false"}}, data: {x: "$(date)"}`, `a` + once + `}, data: {x: "4"}`, `a` + onceToDiscard + `}, data: {x: "4"}`,
		},
		[]string{addKey, `data: {x: edited}`, `data: {x: null}`}},
	"Secret": {"v1",
		[]string{
			`a}, stringData: {x: "1"}`, `a}, type: example.com/b`, `a` + mayRecreate + `}, type: example.com/c`, `a}, type: kubernetes.io/tls`,
			`a}, stringData: {x: "2"}`, `a` + copied + `}`, `b` + copied + `}`, `a` + adoptExactly + `}, type: example.com/d`,
			`a` + patch + `}, stringData: {p: "1"}`, `a` + patch + `}, stringData: {x: "2"}`, `a` + adopt + `}, stringData: {y: "1"}`,
		},
		[]string{addKey, addLabel}},
	"ServiceAccount": {"v1",
		[]string{
			`a}, imagePullSecrets: [{name: one}]`, `a}, imagePullSecrets: [{name: two}]`, `a}`,
			`default` + patch + `}, imagePullSecrets: [{name: one}]`, `default` + patch + `}, imagePullSecrets: [{name: two}]`, `default` + patch + `}`,
		},
		[]string{`imagePullSecrets: [{name: platform}]`, `imagePullSecrets: null`}},
	"Namespace": {"v1",
		[]string{`$(NAMESPACE)` + patch + `, labels: {level: a, more: b}}`, `$(NAMESPACE)` + patch + `, labels: {level: "$(label:team)"}}`},
		[]string{`metadata: {labels: {level: edited}}`, addLabel}},
	"Service": {"v1",
		[]string{`a}, spec: {selector: {app: a}, ports: [{name: web, port: 80}]}`, `a}, spec: {selector: {app: b}, ports: [{name: web, port: 81}]}`},
		[]string{`spec: {selector: {more: x}}`, `spec: {ports: null}`, `spec: {ports: [{name: web, port: 82}, {name: theirs, port: 90}]}`}},
	"ResourceQuota": {"v1",
		[]string{
			`a}, spec: {hard: {cpu: "0.5", pods: 5}}`, `a` + adopt + `}, spec: {hard: {cpu: 500m, pods: 5}}`,
			`a}, spec: {hard: {cpu: 2, memory: 1024Mi}}`, `a}, spec: {hard: {cpu: 1}} | a` + ifLarge + `}, spec: {hard: {cpu: 8}}`,
		},
		[]string{`spec: {hard: {cpu: "100"}}`}},
	"PersistentVolumeClaim": {"v1",
		[]string{`a}, spec: {storageClassName: fast}`, `a}, spec: {storageClassName: slow}`, `b}, spec: {storageClassName: fast}`},
		nil},
	"PersistentVolume": {"v1",
		[]string{`a-$(NAMESPACE)}, spec: {capacity: {storage: 1Gi}}`, `b-$(NAMESPACE)}, spec: {capacity: {storage: 2Gi}}`},
		nil},
	"NetworkPolicy": {"networking.k8s.io/v1",
		[]string{`a}, spec: {podSelector: {}}`, `b}, spec: {podSelector: {}}`, `a}, spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}`},
		[]string{
			`spec: {ingress: [{}]}`, `spec: {podSelector: {matchLabels: {app: none}}}`, `spec: {policyTypes: [Egress]}`,
			`spec: {ingress: [{from: [{podSelector: {}, namespaceSelector: {}}]}]}`,
		}},
	"RoleBinding": {"rbac.authorization.k8s.io/v1",
		[]string{
			`a}, roleRef: {kind: ClusterRole, name: view}`, `a}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: Group, name: dev}]`,
			`a` + mayNotRecreate + `}, roleRef: {kind: ClusterRole, name: admin}`, `b}, roleRef: {kind: ClusterRole, name: view}`,
			`a` + adopt + `}, roleRef: {kind: ClusterRole, name: edit}`, `a` + keep + `}, roleRef: {kind: ClusterRole, name: edit}`,
			`a` + once + `}, roleRef: {kind: ClusterRole, name: admin}`,
		},
		[]string{`subjects: [{kind: User, name: guest}]`}},
	"ClusterRole": {"rbac.authorization.k8s.io/v1",
		[]string{`a-$(NAMESPACE)}, rules: [{verbs: [get]}]`, `a-$(NAMESPACE)}`, `b-$(NAMESPACE)}`, `a-$(NAMESPACE)` + keep + `}`, `a-$(NAMESPACE)` + once + `}`},
		[]string{`rules: [{verbs: ["*"]}]`}},
	"Deployment": {"apps/v1",
		[]string{
			`a}, spec: {replicas: 1, selector: {matchLabels: {app: a}}, ` + running("image: one, env: [{name: E, valueFrom: {fieldRef: {fieldPath: x}}}]") + `}`,
			`a` + patch + `}, spec: {` + running("image: patched") + `}`, `a` + patch + `}, spec: {replicas: 3, ` + running("image: patched, env: [{name: E, value: patched}]") + `}`,
			`a}, spec: {selector: {matchLabels: {app: b}}}`,
			`a}, spec: {selector: {matchLabels: {app: a}}, strategy: {type: Recreate}}`,
			`a` + ignoreReplicas + `}, spec: {replicas: 2, selector: {matchLabels: {app: a}}}`, `a` + exact + `}, spec: {selector: {matchLabels: {app: a}}}`,
		},
		[]string{`spec: {replicas: 5}`, `spec: {` + running("image: edited, env: [{name: E, value: edited}, {name: THEIRS, value: x}]") + `}`}},
	"StatefulSet": {"apps/v1",
		[]string{statefulSet("", "Delete", "1Gi"), statefulSet("", "Delete", "2Gi"), statefulSet("", "Retain", "1Gi"), statefulSet(mayRecreate, "Retain", "3Gi")},
		[]string{`spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}`}},
	"Database": {"example.com/v1",
		[]string{
			`a}, spec: {engine: postgres, size: 1}`, `a}, spec: {engine: mysql}`, `a` + mayRecreate + `}, spec: {engine: sqlite}`,
			`a` + adoptExactly + `}, spec: {engine: mysql}`,
		},
		[]string{`spec: {size: 9}`, `spec: {note: theirs}`}},
}

func running(container string) string {
	return `template: {spec: {containers: [{name: c, ` + container + `}]}}`
}

func statefulSet(annotations, whenDeleted, size string) string {
	return fmt.Sprintf(`a%s}, spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: %s}, volumeClaimTemplates: [{spec: {resources: {requests: {storage: %s}}}}]}`,
		annotations, whenDeleted, size)
}

func manifestOf(kind string, variant int) string {
	var lines []string
	for text := range strings.SplitSeq(slots[kind].manifests[variant], " | ") {
		lines = append(lines, fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s}`, slots[kind].apiVersion, kind, text))
	}
	return strings.Join(lines, "\n")
}

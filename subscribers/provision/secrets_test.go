package provision_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

func login(fields string) string {
	return `{apiVersion: v1, kind: Secret, metadata: {name: login}, ` + fields + `}`
}

func password(value string) string { return login(fmt.Sprintf("stringData: {password: %q}", value)) }

func encoded(value string) string { return base64.StdEncoding.EncodeToString([]byte(value)) }

func copyOf(namespace string) string { return steered(login(""), "copy-from: "+namespace+"/login") }

func TestCopiesFollowTheirSourceAndOutliveIt(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	ns, copied := names[0], copyOf(in.home)
	in.create(in.home, login(`type: example.com/a, immutable: true, stringData: {password: first, old: x}`))
	p := in.start(copied).waitActive(names...)
	assert.Equal(t, "example.com/a", in.value(ns, copied, "type"))
	uids := in.uids(ns, copied)

	in.delete(secrets, in.home, "login")
	p.waitReport(ns, "the copy stays as it is")
	assert.True(t, p.Active(ns))
	late := in.tenants.Create(t, 1)[0]
	p.waitReport(late, "cannot copy its source "+in.home+"/login: it does not exist")

	in.create(in.home, login(`type: example.com/a, stringData: {password: second}`))
	names = append(names, late)
	for _, name := range names {
		in.waitValue(map[string]any{"password": encoded("second")}, name, copied, "data")
		p.waitHealthy(name)
	}

	p.requests.Reset()
	in.edit(in.home, copied, `{stringData: {password: third}}`)
	for _, name := range names {
		in.waitValue(encoded("third"), name, copied, "data", "password")
	}
	p.stop()
	assert.Len(t, p.writes(), len(names))
	assert.Equal(t, uids, in.uids(ns, copied))
	in.assertSettled(ns, copied)
}

func TestSourceInATenantIsNeitherChangedNorDeleted(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 3)
	theirs, ours, other := names[0], names[1], names[2]
	in.create(theirs, password("theirs"))
	version := in.live(theirs, login("")).GetResourceVersion()
	in.start(settings).waitActive(names...).stop()

	p := in.start(copyOf(theirs), steered(configMap("settings", "{}"), "copy-from: "+ours+"/settings"))
	in.waitValue(ours, other, settings, "data", "tenant")
	in.waitValue(encoded("theirs"), other, login(""), "data", "password")
	p.waitHealthy(theirs).waitHealthy(ours)
	in.tenants.Unlabel(t, theirs, ours)
	p.waitRemoved(theirs, ours)
	assert.Equal(t, version, in.live(theirs, login("")).GetResourceVersion())
	in.waitKept(ours, settings)
	p.waitHealthy(other)
}

func TestChangedValueIsAppliedThoughTheDigestSaysNothingOfIt(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(password("first")).waitHealthy(ns).stop()
	annotations := in.live(ns, login("")).GetAnnotations()
	_, before := in.record()

	in.start(password("second")).waitHealthy(ns).stop()
	assert.Equal(t, encoded("second"), in.value(ns, login(""), "data", "password"))
	assert.Equal(t, annotations, in.live(ns, login("")).GetAnnotations())
	_, after := in.record()
	assert.Equal(t, before.Config.Objects[:32], after.Config.Objects[:32])
	assert.Len(t, after.Config.Objects, 34, "one byte depends on the value")

	in.assertSettled(ns, login(`data: {password: "c2Vj\nb25k\n"}`))
}

func TestSecretWithTheFirstReleasesDigestIsNotWritten(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	old := in.parse(ns, login("data: {password: "+encoded("first")+"}"))
	old.SetNamespace(ns)
	old.SetLabels(map[string]string{manifest.OwnerLabel: in.name, manifest.TenantLabel: ns})
	old.SetAnnotations(map[string]string{manifest.UIDAnnotation: string(in.live(ns, ownNamespace).GetUID())})
	digest := sha256.New()
	require.NoError(t, json.NewEncoder(digest).Encode(old.Object))
	require.NoError(t, unstructured.SetNestedField(old.Object, hex.EncodeToString(digest.Sum(nil)[:16]), "metadata", "annotations", manifest.DigestAnnotation))
	_, err := in.env.Dynamic.Resource(secrets).Namespace(ns).Apply(t.Context(), "login", old, metav1.ApplyOptions{FieldManager: in.name})
	require.NoError(t, err)

	in.assertSettled(ns, password("first"))
	in.start(password("second")).waitHealthy(ns)
	assert.Equal(t, encoded("second"), in.value(ns, login(""), "data", "password"))
}

func TestRefusalThatQuotesASecretIsReportedWithoutIt(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(password("hunter-one")).waitHealthy(ns).stop()
	in.serveWebhook("Validating", ns, "UPDATE", func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		message := fmt.Sprintf("too weak: %q in %s, after %s", "hunter-\"twice\"", r.Object.Raw, r.OldObject.Raw)
		return admissionv1.AdmissionResponse{Allowed: r.Kind.Kind != "Secret", Result: &metav1.Status{Message: message}}
	})
	in.waitRefused("too weak", func() error {
		_, err := in.tryEdit(ns, login(""), `{data: {more: eA==}}`, metav1.DryRunAll)
		return err
	})

	p := in.start(password(`hunter-"twice"`))
	p.waitReport(ns, "too weak")
	p.waitLog("too weak")
	for _, value := range []string{"hunter", "twice", encoded("hunter-one"), encoded(`hunter-"twice"`)} {
		assert.NotContains(t, p.status(ns)+p.logged(), value)
	}
}

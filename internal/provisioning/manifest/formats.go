package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	forkedjson "k8s.io/apimachinery/third_party/forked/golang/json"
	"k8s.io/client-go/kubernetes/scheme"
	netutils "k8s.io/utils/net"
)

var boundedQuantity = regexp.MustCompile(`^[+-]?(\d{1,32}(\.\d{0,32})?|\.\d{1,32})([eE][+-]?\d{1,3}|[A-Za-z]{0,2})$`)

// ParseQuantity refuses what resource.ParseQuantity could spend hours on, such as 1e-999999999, and a
// unit alone, which that reads as zero. Like the API server, it allows spaces around the text.
func ParseQuantity(text string) (resource.Quantity, error) {
	if text = strings.Trim(text, " "); !boundedQuantity.MatchString(text) {
		return resource.Quantity{}, errors.New("not a number of at most 32 digits, with a unit or an exponent of at most 3")
	}
	return resource.ParseQuantity(text)
}

// A format is what the API server asks of the text in some fields.
type format struct {
	fields *regexp.Regexp // matches what fieldAt returns
	valid  func(text string) bool
	advice string // what any other text is not, and the way out
}

func formatOf(fields string, valid func(string) bool, advice string) *format {
	return &format{regexp.MustCompile("^(" + fields + ")$"), valid, advice}
}

func by(faults func(string) []string, orElse ...string) func(string) bool {
	return func(text string) bool { return len(faults(text)) == 0 || slices.Contains(orElse, text) }
}

const (
	labelMaps = `ObjectMeta.labels|LabelSelector.matchLabels|\w+.nodeSelector|(Service|ReplicationController)Spec.selector`
	ends      = ", with a letter or digit at each end"
)

// The first format that matches a field counts.
var formats = []*format{
	formatOf(`Quantity`, func(s string) bool { _, err := ParseQuantity(s); return err == nil }, "a valid quantity; write one such as 500m or 2Gi"),
	formatOf(labelMaps, by(content.IsLabelValue), "a valid label value; use at most 63 letters, digits, '-', '_' and '.'"+ends),
	formatOf(`(`+labelMaps+`) key|LabelSelectorRequirement.key`, by(content.IsLabelKey), "a valid label key; write one such as example.com/team"),
	formatOf(`ObjectMeta.annotations key`, func(s string) bool { return by(content.IsLabelKey)(strings.ToLower(s)) }, "a valid key; write one such as example.com/team"),
	formatOf(`(ConfigMap|Secret).(data|binaryData|stringData) key`, by(validation.IsConfigMapKey), "a valid key; use at most 253 letters, digits, '-', '_' and '.'"),
	formatOf(`(PartialObjectMetadata|\w*Role(Binding)?|\w*Certificate\w+|ClusterTrustBundle) name`, by(content.IsPathSegmentName), "a valid name; use no '/' or '%', and more than dots"),
	formatOf(`Subject.namespace`, by(validation.IsDNS1123Label, ""), "the name of a namespace; the tenant's is "+Variable),
	formatOf(`Service name|(Container|Volume).name`, by(validation.IsDNS1123Label), "a valid name; use at most 63 lower-case letters, digits and '-'"+ends),
	formatOf(`.+ name|\w+Spec.(serviceAccount|(priority|runtime|storage|ingress)Class)Name`,
		by(validation.IsDNS1123Subdomain, ""), "a valid name; use at most 253 lower-case letters, digits, '-' and '.'"+ends),
	formatOf(`ServicePort.targetPort|(NetworkPolicyPort|HTTPGetAction|TCPSocketAction).port`,
		by(validation.IsValidPortName, ""), "a valid port name; write one such as http, or a number without quotes or variables"),
	formatOf(`IPBlock.(cidr|except)`, func(s string) bool { _, _, err := netutils.ParseCIDRSloppy(s); return err == nil }, "a valid CIDR; write one such as 10.0.0.0/16"),
}

// fieldAt names the field at path by its Go type, as in "PodSpec.nodeSelector", which stands for its entries too.
// Of a custom resource, only the metadata is known.
func (t Template) fieldAt(path []string, isKey bool) (field string) {
	shape := cmp.Or(scheme.Scheme.AllKnownTypes()[t.GVK], reflect.TypeFor[metav1.PartialObjectMetadata]())
	if isKey {
		return t.fieldAt(path[:len(path)-1], false) + " key"
	} else if slices.Equal(path, []string{"metadata", "name"}) {
		return shape.Name() + " name"
	}
	for _, step := range path {
		if shape.Kind() == reflect.Map || shape.Kind() == reflect.Slice {
			shape = shape.Elem()
			continue
		}
		field = shape.Name() + "." + step
		if shape, _, _, _ = forkedjson.LookupPatchMetadataForStruct(shape, step); shape == nil {
			return ""
		} else if shape.Kind() == reflect.Pointer {
			shape = shape.Elem()
		}
	}
	if shape == reflect.TypeFor[resource.Quantity]() {
		return "Quantity"
	}
	return field
}

// A slot is a key or a string of a manifest that must have a format.
type slot struct {
	*format
	path []string
	text string // with its variables in place
}

func (s slot) check(value string) error {
	if s.valid(value) {
		return nil
	} else if HasVariable(s.text) {
		return &Error{s.path, fmt.Sprintf("%.400s gives %.80q, which is not %s", s.text, value, s.advice)}
	}
	return &Error{s.path, fmt.Sprintf("%.80q is not %s", value, s.advice)}
}

// checkFormat judges what is known of a text without a tenant, fallbacks included, and leaves the rest to Render.
func (t *Template) checkFormat(path []string, text string, isKey bool) error {
	field := t.fieldAt(path, isKey)
	i := slices.IndexFunc(formats, func(f *format) bool { return f.fields.MatchString(field) })
	if i < 0 {
		return nil
	}
	s := slot{formats[i], path, text}
	if HasVariable(text) {
		t.slots = append(t.slots, s)
	}
	if !s.valid("0") && sample(text, "0") != sample(text, "1") {
		return nil // the fault would be the sample's
	}
	return s.check(sample(text, "0"))
}

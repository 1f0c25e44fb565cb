package proxy

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/tenantry/tenantry/internal/app/proxy/merge"
	"github.com/tenantry/tenantry/internal/kube/client"
)

// A read is one cluster-wide LIST or WATCH.
type read struct {
	*handler
	w       http.ResponseWriter
	began   time.Time
	options internalversion.ListOptions
	version uint64 // 0 if it gives none, or "0"
	key     merge.Key
	encoder
}

func (h *handler) merged(w http.ResponseWriter, r *http.Request, isWatch bool, gvr schema.GroupVersionResource, resource metav1.APIResource) (err error) {
	if !slices.Contains(resource.Verbs, "watch") || r.Header.Get("Upgrade") != "" {
		return refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
			"across namespaces the proxy serves only what can be watched, and not over a WebSocket; ask in each namespace")
	}
	rd := &read{handler: h, w: w, began: time.Now()}
	o := &rd.options
	if err := metascheme.ParameterCodec.DecodeParameters(r.URL.Query(), metav1.SchemeGroupVersion, o); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	o.Watch = isWatch
	if faults := validation.ValidateListOptions(o, true); len(faults) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", faults)
	}
	if rd.version, err = strconv.ParseUint(o.ResourceVersion, 10, 64); err != nil && o.ResourceVersion != "" {
		return apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %q", o.ResourceVersion))
	}
	if rd.encoder, err = negotiate(r, gvr.GroupVersion().WithKind(resource.Kind)); err != nil {
		return err
	}
	rd.key = merge.Key{Resource: client.Resource{GroupVersionResource: gvr, Namespaced: resource.Namespaced}, Form: rd.form}
	if o.LabelSelector != nil {
		rd.key.Labels = o.LabelSelector.String()
	}
	if o.FieldSelector != nil {
		rd.key.Fields = o.FieldSelector.String()
	}
	if isWatch {
		return rd.watch(r.Context())
	}
	return rd.list(r.Context())
}

// snapshot is never partial in silence. It is as new as the server if consistent, or if memory has not reached the request's version.
func (rd *read) snapshot(ctx context.Context, consistent bool) (merge.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	lacking, err := rd.source.Await(ctx)
	if err == nil && (len(lacking) == 0 || rd.allowPartial) && (consistent || !rd.source.Reached(rd.version)) {
		var more merge.UnreadableError
		more, err = rd.source.Freshen(ctx, rd.began)
		maps.Copy(lacking, more)
	}
	switch {
	case err != nil:
		return merge.Snapshot{}, err
	case len(lacking) > 0 && !rd.allowPartial:
		return merge.Snapshot{}, lacking
	case !rd.source.Reached(rd.version):
		err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d", rd.version), 1)
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
		return merge.Snapshot{}, err
	case len(lacking) > 0:
		warning, _ := utilnet.NewWarningHeader(299, "", strconv.QuoteToASCII(lacking.Error()))
		rd.w.Header().Add("Warning", warning)
	}
	return rd.source.Snapshot(), nil
}

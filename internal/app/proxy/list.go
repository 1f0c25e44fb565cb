package proxy

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/app/proxy/merge"
)

// A list that is read in pages is kept for pageLife, and only the latest maxPaged are.
const (
	pageLife = 5 * time.Minute
	maxPaged = 32
)

type pages struct {
	mu    sync.Mutex
	lists []*paged
}

type paged struct {
	id     string
	key    merge.Key
	source *merge.Source
	merge.Snapshot
}

func (p *pages) keep(list *paged) {
	p.mu.Lock()
	defer p.mu.Unlock()
	list.id = rand.Text()
	if p.lists = append(p.lists, list); len(p.lists) > maxPaged {
		p.lists = slices.Delete(p.lists, 0, 1)
	}
	id := list.id // and not the list, which may go sooner
	time.AfterFunc(pageLife, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.lists = slices.DeleteFunc(p.lists, func(other *paged) bool { return other.id == id })
	})
}

func (p *pages) find(token string, key merge.Key) (*paged, int, error) {
	id, rest, _ := strings.Cut(token, "-")
	offset, err := strconv.ParseUint(rest, 10, 31)
	if err != nil {
		return nil, 0, apierrors.NewBadRequest("invalid continue token")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, list := range p.lists {
		if list.id == id && list.key == key && int(offset) <= len(list.Objects) {
			return list, int(offset), nil
		}
	}
	return nil, 0, merge.ErrExpired
}

func (rd *read) list(ctx context.Context) (err error) {
	o, list, from := &rd.options, &paged{key: rd.key}, 0
	switch {
	case o.Continue != "" && rd.version != 0:
		return apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
	case o.Continue != "":
		list, from, err = rd.pages.find(o.Continue, rd.key)
	default:
		err = rd.first(ctx, list)
	}
	if err != nil {
		return err
	}
	rd.source = list.source
	objects, meta := list.Objects[from:], metav1.ListMeta{ResourceVersion: strconv.FormatUint(list.Version, 10)}
	// As from the server's cache, a list at version 0 comes whole.
	if o.Limit > 0 && o.Limit < int64(len(objects)) && (o.ResourceVersion != "0" || from > 0) {
		if list.id == "" {
			rd.pages.keep(list)
		}
		if rd.key.Labels == "" && rd.key.Fields == "" {
			meta.RemainingItemCount = new(int64(len(objects)) - o.Limit)
		}
		objects, meta.Continue = objects[:o.Limit], list.id+"-"+strconv.Itoa(from+int(o.Limit))
	}
	rd.writeList(newOutput(rd.w), meta, objects)
	return nil
}

func (rd *read) first(ctx context.Context, list *paged) (err error) {
	o := &rd.options
	exact := o.ResourceVersionMatch == metav1.ResourceVersionMatchExact || o.ResourceVersionMatch == "" && o.Limit > 0 && rd.version != 0
	if rd.source, err = rd.hub.Open(rd.key, exact); err != nil {
		return err
	}
	defer rd.source.Release()
	list.source = rd.source
	if list.Snapshot, err = rd.snapshot(ctx, o.ResourceVersion == "" || rd.form.IsTable()); err != nil || !exact {
		return err
	}
	if place, ok := rd.source.Find(rd.version); !ok || place != list.Place { // only the present is kept
		return merge.ErrExpired
	}
	list.Version = rd.version
	return nil
}

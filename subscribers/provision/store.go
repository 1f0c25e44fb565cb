package provision

import "maps"

// A store holds the summaries of one kind's objects. It does no locking.
type store struct {
	byTenant map[string]map[string]summary
	holders  map[string]string // the tenant of each cluster-scoped object
}

func newStore() store {
	return store{byTenant: map[string]map[string]summary{}, holders: map[string]string{}}
}

func (s store) put(namespace, name string, object summary) {
	if namespace == "" {
		s.holders[name] = object.tenant
	}
	if s.byTenant[object.tenant] == nil {
		s.byTenant[object.tenant] = map[string]summary{}
	}
	s.byTenant[object.tenant][name] = object
}

// remove returns the tenant that had the object, if any did. tenant may be empty for a cluster-scoped object.
func (s store) remove(tenant, name string) string {
	if tenant == "" {
		tenant = s.holders[name]
	}
	objects := s.byTenant[tenant]
	if _, had := objects[name]; !had {
		return ""
	}
	delete(s.holders, name)
	if delete(objects, name); len(objects) == 0 {
		delete(s.byTenant, tenant)
	}
	return tenant
}

func (s store) of(tenant string) map[string]summary { return maps.Clone(s.byTenant[tenant]) }

// tenants leaves out those whose objects only wait for finalizers.
func (s store) tenants() []string {
	var tenants []string
	for tenant, objects := range s.byTenant {
		for _, object := range objects {
			if !object.deleting {
				tenants = append(tenants, tenant)
				break
			}
		}
	}
	return tenants
}

package provision

import "github.com/tenantry/tenantry/leak"

// entries shows the views' objects in the ledger, and so in the metrics.
func (p *provisioner) entries() (entries []leak.Entry) {
	for _, k := range p.allKinds() {
		k.mu.Lock()
		source := "provision/" + k.resource.GroupResource().String()
		for tenant, objects := range k.objects.byTenant {
			entries = append(entries, leak.Entry{Tenant: tenant, Owner: source, Kind: leak.Objects, Count: len(objects)})
		}
		k.mu.Unlock()
	}
	return entries
}

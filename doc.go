// Package tenantry runs the per-namespace half of a multi-tenant Kubernetes
// controller. It finds tenant namespaces, takes each through an explicit
// lifecycle, serves their objects from shared watches, and lets go of
// everything when they leave.
//
// Make a [Manager] with [New], add views with [Watch] and subscribers with
// [Manager.Subscribe], and call [Manager.Run].
package tenantry

package host

// The defaults that decide what a component stores, and so how the CLI reads it.
const (
	DefaultName   = "tenantry"
	DefaultShards = 16
)

apiVersion: v2
name: tenantry
description: Keeps a set of objects in every tenant namespace
type: application
version: 0.1.0
appVersion: 0.1.0

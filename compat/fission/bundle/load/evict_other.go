//go:build !linux

package main

import "errors"

func evict(string) error { return errors.New("memory can be measured on Linux only") }

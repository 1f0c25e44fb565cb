// Package nodetest runs the chart and the image in real Pods, on a kubelet in a QEMU guest.
// "make test-node" runs it, in a network namespace that has no route out.
package nodetest

package ctrlcache

import (
	"testing"

	"github.com/stretchr/testify/require"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestAHandlerThatHidesItsQueueIsNotSupported(t *testing.T) {
	_, err := controllerPackage()
	require.NoError(t, err)
	_, err = packageOfTrial(toolscache.ResourceEventHandlerFuncs{})
	require.ErrorContains(t, err, "this version of controller-runtime is not supported")
}

func TestOnlyACallFromAnEventIsEveryReplicas(t *testing.T) {
	var from origin
	common{toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { from = originOfCall() }}}.OnDelete(nil)
	require.Equal(t, fromEveryReplica, from)
	require.Equal(t, fromThisReplica, originOfCall())
}

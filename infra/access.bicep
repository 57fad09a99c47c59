// What the app may do in one subscription. The postprovision hook deploys it to each.
targetScope = 'subscription'

@description('The function app, which keeps the roles of two deployments apart')
param appName string

@description('Goes in the description of all that is made here, so that the hooks can find it again')
param mark string

param principalId string
param clusterIds array
param nodeResourceGroups array
param allowReplace bool
param allowPowerOff bool
param allowApproveEvents bool

@description('Of the pools that replace may scale: ARM lets only those who may join a subnet write its pool')
param subnetIds array

@description('Event Grid topics to publish incidents to')
param topicIds array

var actions = loadJsonContent('roles.json')
var sender = loadJsonContent('builtin-roles.json').eventGridDataSender

// A role's name must be unique in the tenant.
var suffix = '(${appName}, ${subscription().subscriptionId})'

// Replace is part of this role, not one of its own, so that switching it off takes it away.
resource clusterRole 'Microsoft.Authorization/roleDefinitions@2022-04-01' = if (!empty(clusterIds)) {
  name: guid(subscription().id, appName, 'cluster')
  properties: {
    roleName: 'nodemend cluster ${suffix}'
    description: mark
    type: 'CustomRole'
    assignableScopes: [subscription().id]
    permissions: [{ actions: concat(actions.cluster, allowReplace ? actions.replace : []) }]
  }
}

// The same goes for the power-off and the approval of events.
resource nodesRole 'Microsoft.Authorization/roleDefinitions@2022-04-01' = if (!empty(clusterIds)) {
  name: guid(subscription().id, appName, 'nodes')
  properties: {
    roleName: 'nodemend nodes ${suffix}'
    description: mark
    type: 'CustomRole'
    assignableScopes: [subscription().id]
    permissions: [
      {
        actions: concat(
          actions.nodeResourceGroup,
          allowPowerOff ? actions.powerOff : [],
          allowApproveEvents ? actions.approveEvents : []
        )
      }
    ]
  }
}

resource subnetRole 'Microsoft.Authorization/roleDefinitions@2022-04-01' = if (!empty(subnetIds)) {
  name: guid(subscription().id, appName, 'subnet')
  properties: {
    roleName: 'nodemend subnet ${suffix}'
    description: mark
    type: 'CustomRole'
    assignableScopes: [subscription().id]
    permissions: [{ actions: actions.subnet }]
  }
}

module clusters 'modules/grant-cluster.bicep' = [
  for id in clusterIds: {
    scope: resourceGroup(split(id, '/')[4])
    name: '${appName}-${uniqueString(id)}'
    params: { name: split(id, '/')[8], principalId: principalId, roleId: clusterRole.id, mark: mark }
  }
]

module nodes 'modules/grant-group.bicep' = [
  for group in nodeResourceGroups: {
    scope: resourceGroup(group)
    name: '${appName}-nodes'
    params: { principalId: principalId, roleId: nodesRole.id, mark: mark }
  }
]

module subnets 'modules/grant-subnet.bicep' = [
  for id in subnetIds: {
    scope: resourceGroup(split(id, '/')[4])
    name: '${appName}-${uniqueString(id)}'
    params: {
      network: split(id, '/')[8]
      name: split(id, '/')[10]
      principalId: principalId
      roleId: subnetRole.id
      mark: mark
    }
  }
]

module topics 'modules/grant-topic.bicep' = [
  for id in topicIds: {
    scope: resourceGroup(split(id, '/')[4])
    name: '${appName}-${uniqueString(id)}'
    params: {
      name: split(id, '/')[8]
      principalId: principalId
      roleId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', sender)
      mark: mark
    }
  }
]

param location string
param tags object
param insightsId string

// Every query may use these: the app's log lines and its metrics, each with its cluster.
var sources = '''
let lines = traces
  | where message startswith "{"
  | extend line = parse_json(message)
  | extend Cluster = tostring(line.cluster);
let measures = customMetrics
  | extend Cluster = tostring(customDimensions.cluster);
'''

var panels = [
  {
    title: 'Latest scan'
    view: 'table'
    query: '''
lines
| where line.event == "scan"
| summarize arg_max(timestamp, line) by Cluster, Id = tostring(line.id)
| project Cluster, Scanned = timestamp, Nodes = toint(line.nodes), Unhealthy = toint(line.unhealthy),
    Breaker = tostring(line.breaker_open), Seconds = todouble(line.seconds)
| order by Scanned asc
'''
  }
  {
    title: 'Failures'
    view: 'table'
    query: '''
lines
| where line.event in ("scan_failed", "inventory_failed", "conditions_failed", "drain_failed", "start_failed", "alert_failed")
| summarize Times = count(), Latest = max(timestamp)
    by Cluster, Event = tostring(line.event), Channel = tostring(line.channel), Error = tostring(line.error)
| order by Latest desc
'''
  }
  {
    title: 'Unhealthy nodes'
    view: 'timechart'
    query: '''
measures
| where name == "nodemend.nodes.unhealthy"
| summarize Nodes = max(value) by bin(timestamp, {TimeRange:grain}), Pool = strcat(Cluster, "/", customDimensions.pool)
'''
  }
  {
    title: 'Breaker (1 is open)'
    view: 'timechart'
    query: '''
measures
| where name == "nodemend.breaker.open"
| summarize Open = max(value) by bin(timestamp, {TimeRange:grain}), Scope = strcat(Cluster, "/", customDimensions.scope)
'''
  }
  {
    title: 'Time to repair, in minutes'
    view: 'table'
    query: '''
measures
| where name == "nodemend.repair.duration" and valueCount > 0
| summarize Repairs = sum(valueCount), Total = sum(valueSum), Worst = max(valueMax)
    by Cluster, Outcome = tostring(customDimensions.outcome), Step = tostring(customDimensions.step)
| project Cluster, Outcome, Step, Repairs, Mean = round(Total / Repairs / 60, 1), Worst = round(Worst / 60, 1)
'''
  }
  {
    title: 'Outcomes by step'
    view: 'table'
    query: '''
measures
| where name == "nodemend.incidents"
| summarize Incidents = sum(valueSum) by Kind = tostring(customDimensions["kind"]),
    Outcome = tostring(customDimensions.outcome), Step = tostring(customDimensions.step)
| order by Incidents desc
'''
  }
  {
    title: 'Notice to cordon, in seconds'
    view: 'table'
    query: '''
measures
| where name == "nodemend.drain.notice_to_cordon" and valueCount > 0
| summarize Drains = sum(valueCount), Total = sum(valueSum), Worst = max(valueMax)
    by Cluster, Notice = tostring(customDimensions["type"]), Via = tostring(customDimensions.via)
| project Cluster, Notice, Via, Drains, Mean = round(Total / Drains, 2), Worst = round(Worst, 2)
'''
  }
  {
    title: 'Verdicts'
    view: 'table'
    query: '''
lines
| where line.event == "verdict"
| top 200 by timestamp desc
| project timestamp, Cluster, Node = tostring(line.node), Action = tostring(line.action), Why = tostring(line.message)
'''
  }
  {
    title: 'Incidents'
    view: 'table'
    width: '100'
    query: '''
lines
| where line.event in ("incident_opened", "incident_step", "incident_closed")
| top 500 by timestamp desc
| project timestamp, Cluster, Node = tostring(line.node), Incident = tostring(line.incident), Event = tostring(line.event),
    Detail = coalesce(tostring(line.outcome), tostring(line.message), tostring(line.reason))
'''
  }
]

var timeRange = {
  type: 9
  name: 'parameters'
  content: {
    version: 'KqlParameterItem/1.0'
    style: 'pills'
    parameters: [
      {
        id: guid('TimeRange')
        version: 'KqlParameterItem/1.0'
        name: 'TimeRange'
        label: 'Time range'
        type: 4
        isRequired: true
        value: { durationMs: 86400000 }
        typeSettings: {
          allowCustom: true
          selectableValues: map([1, 24, 168, 720], hours => { durationMs: hours * 3600000 })
        }
      }
    ]
  }
}

var queries = [
  for panel in panels: {
    type: 3
    name: panel.title
    customWidth: panel.?width ?? '50'
    content: {
      version: 'KqlItem/1.0'
      title: panel.title
      query: '${sources}${panel.query}'
      visualization: panel.view
      size: 0
      // The legend shows each line's maximum; a gauge's sum would mean nothing.
      aggregation: 2
      queryType: 0
      resourceType: 'microsoft.insights/components'
      timeContextFromParameter: 'TimeRange'
    }
  }
]

resource workbook 'Microsoft.Insights/workbooks@2023-06-01' = {
  name: guid(insightsId, 'nodemend')
  location: location
  tags: tags
  kind: 'shared'
  properties: {
    displayName: 'nodemend'
    category: 'workbook'
    sourceId: insightsId
    serializedData: string({
      version: 'Notebook/1.0'
      items: concat([timeRange], queries)
      fallbackResourceIds: [insightsId]
    })
  }
}

/** A flow's TAMS metadata, as the service sends it. */
export interface FlowMetadata {
  id: string;
  source_id: string;
  format: string;
  label?: string;
  description?: string;
  tags?: Record<string, string | string[]>;
  codec?: string;
  container?: string;
  essence_parameters?: Record<string, unknown>;
  flow_collection?: { id: string; role?: string }[];
  collected_by?: string[];
  [field: string]: unknown;
}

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

/** TAMS fields to set, under their TAMS names. null removes one, and undefined leaves it as it is. */
export interface FlowChanges {
  label?: string | null;
  description?: string | null;
  /** These replace all the tags. */
  tags?: Record<string, string | string[]> | null;
  read_only?: boolean;
  [field: string]: unknown;
}

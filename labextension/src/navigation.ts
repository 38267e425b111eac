import { Notification } from '@jupyterlab/apputils';
import { NotebookPanel } from '@jupyterlab/notebook';

import { Place } from './kernel/protocol';

/** Put the cursor on the line that froze a framework. */
export async function goTo(panel: NotebookPanel, { cell_id: id, frozen_by: position }: Place): Promise<void> {
  const notebook = panel.content;
  const index = notebook.widgets.findIndex(({ model }) =>
    id ? model.id === id : 'executionCount' in model && model.executionCount === position?.cell,
  );
  const cell = notebook.widgets[index];
  if (!cell) {
    Notification.info('That cell is not in this notebook any more.', { autoClose: 4000 });
    return;
  }
  notebook.deselectAll();
  notebook.activeCellIndex = index;
  await notebook.scrollToItem(index, 'center');
  await cell.ready;
  notebook.mode = 'edit';
  if (cell.editor) {
    cell.editor.setCursorPosition({
      line: Math.min(position?.line ?? 1, cell.editor.lineCount) - 1,
      column: 0,
    });
    cell.editor.focus();
  }
}

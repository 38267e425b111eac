import { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, IToolbarWidgetRegistry } from '@jupyterlab/apputils';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { IStatusBar } from '@jupyterlab/statusbar';

import { addCommands } from './commands';
import { DeviceModels } from './model';
import { Options } from './options';
import { Banner } from './views/banner';
import { drawPanels } from './views/output';
import { Picker, ReturnButton } from './views/picker';
import { StatusItem } from './views/status';

const ID = 'devwidget:plugin';

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  toolbars: IToolbarWidgetRegistry,
  settings: ISettingRegistry | null,
  statusBar: IStatusBar | null,
  palette: ICommandPalette | null,
): void {
  const options = new Options();
  const models = new DeviceModels(options);
  const inFront = (): NotebookPanel | null =>
    app.shell.currentWidget === notebooks.currentWidget ? notebooks.currentWidget : null;

  settings?.load(ID).then(loaded => options.follow(loaded), console.error);
  toolbars.addFactory<NotebookPanel>(
    'Notebook',
    'devwidget-picker',
    panel => new Picker(panel, models.of(panel)),
  );
  toolbars.addFactory<NotebookPanel>(
    'Notebook',
    'devwidget-return',
    panel => new ReturnButton(models.of(panel)),
  );

  const equip = (panel: NotebookPanel): void => {
    panel.contentHeader.addWidget(new Banner(panel, models.of(panel)));
    drawPanels(panel.content.rendermime, models.of(panel));
  };
  notebooks.forEach(equip);
  notebooks.widgetAdded.connect((_, panel) => equip(panel));

  if (statusBar) {
    const item = new StatusItem(models);
    const follow = (): void => item.follow(inFront());
    statusBar.registerStatusItem(ID, { item, align: 'left', rank: 2 });
    app.shell.currentChanged?.connect(follow);
    notebooks.currentChanged.connect(follow);
    follow();
  }
  addCommands(app, palette, models, inFront);
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: 'Shows the device of a notebook, and changes it.',
  autoStart: true,
  requires: [INotebookTracker, IToolbarWidgetRegistry],
  optional: [ISettingRegistry, IStatusBar, ICommandPalette],
  activate,
};

export default plugin;
